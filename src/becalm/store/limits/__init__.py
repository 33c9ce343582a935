"""Limits, what has been used of them, and the runs that wait for them."""
