"""Graceful pauses for fleets of AI agents."""
