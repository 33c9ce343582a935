"""All SQL: migrations, group commit and the two dialects."""
