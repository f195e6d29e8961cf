"""SQLite databases: a table, a view or a query, read as a table."""
