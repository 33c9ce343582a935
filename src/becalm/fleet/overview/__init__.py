"""The fleet as a whole: its status, its history and its metrics."""
