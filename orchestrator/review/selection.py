"""Choosing some of a job's changes by path, for a diff or a partial merge."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs.records import JobRecord
from sandbox.git.changes import list_changes
from sandbox.git.three_way import (
    with_paths_from,
)
from sandbox.system.paths import parents_of

_MOST_PATHS = 10_000


class Selection(NamedTuple):
    """The job's base `tree` with only the chosen changes, and their exact paths."""

    tree: str
    files: set[str]
    unmatched: list[str]


def select(job: JobRecord, paths: Sequence[str]) -> Selection:
    """Pick the job's changes under `paths`. Either name of a renamed file picks the rename."""
    if len(paths) > _MOST_PATHS:
        message = f"paths is over the limit of {_MOST_PATHS} entries. Name their folders."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    base, head = job.lineage.base, job.lineage.head
    wanted = {_relative(job, path): path for path in paths}
    files: set[str] = set()
    matched: set[str] = set()
    for change in list_changes(job.repository, base, head):
        # A caller who speaks JSON knows a name that is not UTF-8 only as we showed it.
        names = {name for path in change.paths for name in (path, readable(path))}
        names |= {".", *(parent for name in names for parent in parents_of(name))}
        if found := names & wanted.keys():
            matched |= found
            files.update(change.paths)
    unmatched = [readable(given) for name, given in wanted.items() if name not in matched]
    return Selection(with_paths_from(job.repository, base, head, files), files, unmatched)


def _relative(job: JobRecord, path: str) -> str:
    if not path:
        raise SidebranchError("INVALID_ARGUMENT", "paths holds an empty name. Leave it out.")
    name = PurePosixPath(posixpath.normpath(path))
    for root in (job.worktree, job.source, job.repository.root):
        if root and name.is_relative_to(root):
            return str(name.relative_to(root))
    return str(name)
