"""The tools of the three servers that sidebranch replaces."""
