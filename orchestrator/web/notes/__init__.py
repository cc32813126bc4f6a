"""What is said on lines: comments by the person, and findings by a reviewer."""
