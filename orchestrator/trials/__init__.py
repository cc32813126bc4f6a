"""Trying a settled job with no agent: its checks on a fresh checkout, or a caller's command."""
