"""Notes on lines of a diff: the person's comments, a reviewer's findings and the evidence."""
