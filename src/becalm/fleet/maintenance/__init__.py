"""Looking after the store itself."""
