"""Copying the caller's attachments for a job. Later changes to them do not reach it."""

import os
import re
import shutil
from pathlib import Path

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import JobFiles
from orchestrator.jobs.limits import MOST_LISTED
from orchestrator.jobs.requests import StartRequest
from orchestrator.runs.handouts import attachments_folder
from sandbox.confinement.policy import Policy

_TOTAL_BYTES = 100 << 20
_NO_FILES = ("/proc", "/sys", "/dev")  # /proc shows each process's keys as a plain file


def find_attachments(context: Context, request: StartRequest) -> dict[str, Path]:
    """Their real paths, by the names that the agent will see."""
    if not request.attachments:
        return {}
    if request.runner == "cluster":
        message = (
            "attachments do not work on the cluster, where files travel as commits."
            " Run the job locally, or put their text in the prompt."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)
    if len(request.attachments) > MOST_LISTED:
        message = f"attachments is over the limit of {MOST_LISTED} entries. Give fewer."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    found: dict[str, Path] = {}
    hidden = _hidden(context)
    for given in dict.fromkeys(request.attachments):
        path = context.folder(request.cwd) / os.path.expanduser(given)
        real = Path(os.path.realpath(path))
        _check(context, path, real, hidden)
        # Some CLIs split an argument at a comma, or end a mention at a quote.
        name = re.sub(r"[^\w.-]", "_", readable(path.name))[-60:]
        while name.lower() in map(str.lower, found):
            name = f"{len(found) + 1}-{name}"
        found[name] = real
    if sum(path.stat().st_size for path in found.values()) > _TOTAL_BYTES:
        message = "attachments are over the limit of 100 MiB in all. Give the parts that matter."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    return found


def _hidden(context: Context) -> list[Path]:
    rules = Policy(hidden=(context.home.root,)).rules(())
    return [*(path for path, rule in rules.items() if rule.kind == "hidden"), *map(Path, _NO_FILES)]


def _check(context: Context, path: Path, real: Path, hidden: list[Path]) -> None:
    named = f"attachments: {str(path)[:300]}"
    in_worktree = real.is_relative_to(context.worktree_root)  # which may be in the state folder
    for place in hidden:
        if real.is_relative_to(place) and not (in_worktree and place == context.home.root):
            message = f"{named} is in {place}, which jobs may not read. Leave it out."
            raise SidebranchError("ACCESS_DENIED", message)
    if not os.path.isfile(real):
        fault = "is not a plain file" if os.path.exists(real) else "does not exist"
        raise SidebranchError("INVALID_ARGUMENT", f"{named} {fault}. Name a file.")
    if not os.access(real, os.R_OK):
        raise SidebranchError("INVALID_ARGUMENT", f"{named} can't be read. Make it readable.")


def copy_attachments(files: JobFiles, attachments: dict[str, Path]) -> None:
    for name, path in attachments.items():
        attachments_folder(files).mkdir(0o700, parents=True, exist_ok=True)
        shutil.copyfile(path, attachments_folder(files) / name)
