"""The ledger's rows, and the seals on journals."""
