"""Schedules, and the runs that their ticks start."""
