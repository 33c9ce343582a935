"""Tools for testing agents."""
