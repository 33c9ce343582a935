"""The signed, public log of the store's events. docs/guides/ledger.md gives its format."""
