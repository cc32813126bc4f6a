"""What a caller adds to a task: files, messages while it runs, or another job to review."""
