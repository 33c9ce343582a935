"""What all integrations share for tool calls: their options, failures and the agents that they run."""
