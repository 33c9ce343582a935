"""Random agents, the world that they act on, and an operator who keeps interrupting them."""
