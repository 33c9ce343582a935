"""Starting runs, looking at them, and deciding about those that cannot go on by themselves."""
