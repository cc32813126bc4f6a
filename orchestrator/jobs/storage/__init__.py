"""The SQLite database, and the records in it."""
