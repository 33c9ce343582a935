"""Pausing and resuming, and the breakers that pause by themselves."""
