"""Caps on what runs may spend, and where the money went."""
