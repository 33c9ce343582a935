"""Acting on a fleet through `becalm serve`."""
