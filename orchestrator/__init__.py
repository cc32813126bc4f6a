"""Hand tasks to coding agents, each in its own git worktree. This is the whole public API.

Names load on first use: a job's supervisor imports this package, and must stay small.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.errors import SidebranchError
    from orchestrator.jobs.models import Job
    from orchestrator.mcp.embedded import EmbeddedServer
    from orchestrator.service import Orchestrator

__all__ = ["EmbeddedServer", "Job", "Orchestrator", "SidebranchError"]

_MODULES = {
    "EmbeddedServer": "mcp.embedded",
    "Job": "jobs.models",
    "Orchestrator": "service",
    "SidebranchError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
