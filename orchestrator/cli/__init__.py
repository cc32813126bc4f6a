"""The `sidebranch` command. A command's module loads only when that command is asked for."""

import sys

from orchestrator import NEEDS_WSL

if sys.platform == "win32":
    sys.exit(NEEDS_WSL)

from orchestrator.cli.app import main

__all__ = ["main"]
