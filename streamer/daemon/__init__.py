"""The long-running programs: the daemon and the sender, with their sockets."""
