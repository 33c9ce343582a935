"""A run's files: what they are, how they are stored, and the folder on disk. Nothing here knows of calls or SQL."""
