"""All that changes the user's repository, and the log that makes it undoable."""
