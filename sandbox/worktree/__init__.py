"""Making, reading, saving and deleting worktrees."""
