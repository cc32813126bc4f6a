"""Admitting and starting jobs and follow-ups."""
