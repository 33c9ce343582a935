"""Backing up and restoring the store, and getting the fleet going again afterwards."""
