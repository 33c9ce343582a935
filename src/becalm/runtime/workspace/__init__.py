"""A run's workspace while it is on a worker."""
