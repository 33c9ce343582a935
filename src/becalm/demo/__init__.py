"""The demo: real worker processes, real files, and counts taken from the application's own data."""
