"""Workers: their leases, their processes and their Temporal workflows."""
