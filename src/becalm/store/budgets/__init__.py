"""Budgets, what is reserved against them, and what was spent."""
