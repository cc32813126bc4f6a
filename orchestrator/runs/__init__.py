"""One run of an agent, from preparing its worktree to committing its work."""
