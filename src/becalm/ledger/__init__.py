"""The signed, public log of the store's events. docs/ledger.md gives its format."""
