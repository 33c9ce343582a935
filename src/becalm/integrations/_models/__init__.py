"""What all integrations share for model calls: their identity, streams, usage and prices."""
