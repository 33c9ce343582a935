"""A run's live output in AG-UI, the protocol between agents and front ends."""
