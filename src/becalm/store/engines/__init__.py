"""The two databases, SQLite and PostgreSQL, behind the interface in `store.connection`."""
