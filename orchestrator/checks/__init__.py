"""Running checks on a clean checkout, and keeping what they fix."""
