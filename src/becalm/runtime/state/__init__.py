"""Plain data that the parts of an execution share."""
