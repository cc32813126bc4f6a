"""Hand tasks to coding agents, each in its own git worktree. This is the whole public API.

Names load on first use: a job's supervisor imports this package, and must stay small.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.errors import SidebranchError
    from orchestrator.jobs.models import Job
    from orchestrator.mcp.embedded import EmbeddedServer
    from orchestrator.service import Orchestrator

__all__ = ["EmbeddedServer", "Job", "Orchestrator", "SidebranchError"]

NEEDS_WSL = "sidebranch does not run on native Windows. Install and run it in WSL 2."
_MODULES = {
    "EmbeddedServer": "mcp.embedded",
    "Job": "jobs.models",
    "Orchestrator": "service",
    "SidebranchError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if sys.platform == "win32":
        raise ImportError(NEEDS_WSL)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
