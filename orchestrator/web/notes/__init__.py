"""Notes on lines of a diff: the person's comments and a reviewer's findings."""
