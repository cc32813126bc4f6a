"""The `sidebranch` command. A command's module loads only when that command is asked for."""

from orchestrator.cli.app import main

__all__ = ["main"]
