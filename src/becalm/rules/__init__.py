"""What holds, budgets and reviews decide. No I/O."""
