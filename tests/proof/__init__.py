"""Evidence for the promises: one checker for each, and the campaigns that they judge."""
