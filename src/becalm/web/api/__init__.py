"""The HTTP API, which is made from the actions that `Fleet` declares."""
