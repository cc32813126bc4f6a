"""A job may not start or decide jobs: this tells whether we run inside one."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home, default_home

_MARKER = "SIDEBRANCH_JOB_HOMES"


def marker(home: Home) -> dict[str, str]:
    """Return the variable that marks a job, with each home that a server inside it could use."""
    homes = (home.root, default_home(), Path.home() / ".local/state/sidebranch")
    return {_MARKER: os.pathsep.join(str(path.resolve()) for path in homes)}


@cache
def _ancestors_marker() -> str:
    # codex clears the environment of its MCP servers, but still has the marker itself.
    import psutil

    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error):
            if found := ancestor.environ().get(_MARKER):
                return found
    return ""


def is_inside_job(home: Home) -> bool:
    """Return whether we run in a job of this home. A job's test suite may have its own home."""
    return str(home.root) in (os.environ.get(_MARKER) or _ancestors_marker()).split(os.pathsep)


def refuse_inside_job(home: Home) -> None:
    if is_inside_job(home):
        raise SidebranchError(
            "ACCESS_DENIED",
            "A job can't start, change or decide jobs. Do the work here, and say in your final"
            " message what else is needed.",
        )
