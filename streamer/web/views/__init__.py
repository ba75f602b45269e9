"""What the dashboard asks of a data folder. It runs in a helper process, so that it never holds up a frame."""
