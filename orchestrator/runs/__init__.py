"""Running an agent once, from preparing its worktree to committing its work."""
