"""Statuses, scopes, durations, money and errors. No I/O."""
