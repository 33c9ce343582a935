"""The checks in front of every call."""
