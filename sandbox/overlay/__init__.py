"""Telling a branch's own change from all else that its worktree holds."""
