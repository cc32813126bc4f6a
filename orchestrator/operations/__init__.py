"""The operations that change the user's repository, and the log that makes them undoable."""
