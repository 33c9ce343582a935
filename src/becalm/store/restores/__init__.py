"""Noticing that the store went back in time."""
