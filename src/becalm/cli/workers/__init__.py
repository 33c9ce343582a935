"""The commands that run workers, and those that list them."""
