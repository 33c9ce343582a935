"""The commands that place, list and lift holds."""
