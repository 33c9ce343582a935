"""Holds, and the breakers that place them."""
