"""The files and rows of a diff."""
