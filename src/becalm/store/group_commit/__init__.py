"""How a worker writes: one thread commits what all of its runs have written since the last commit."""
