"""Runs and what is kept with each: its journal, claim, inbox and artifacts."""
