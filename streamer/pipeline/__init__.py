"""Frames in, counted objects out. No sockets."""
