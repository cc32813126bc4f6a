"""Objects, refs and indexes. Nothing here reads or writes a worktree's files."""
