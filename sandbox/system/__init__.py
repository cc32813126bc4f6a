"""Processes, locks and folders. Knows nothing of git."""
