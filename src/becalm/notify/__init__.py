"""Telling people what needs them: events become pages, and pages are sent until they arrive."""
