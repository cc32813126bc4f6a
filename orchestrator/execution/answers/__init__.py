"""Answers that programs read: JSON that fits a schema, and a reviewer's verdict."""
