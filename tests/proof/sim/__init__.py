"""The real workers, fleet actions and store, run from a seed in one thread under a virtual clock."""
