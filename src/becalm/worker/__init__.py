"""Hosts executions: claims, the lease and the drain."""
