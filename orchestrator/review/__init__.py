"""What a job changed, and what would block its merge. It moves no branch and writes no file."""
