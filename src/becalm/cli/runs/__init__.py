"""The commands that start, show, repair and replay runs."""
