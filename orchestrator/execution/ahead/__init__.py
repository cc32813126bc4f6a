"""Worktrees that are set up ahead of need: spares for jobs, and a warm place for checks."""
