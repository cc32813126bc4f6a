"""Forecasting conflicts between jobs, by trial merges of their stored commits.

Answers are cached by commit id, so they never go stale.
"""

import posixpath
from functools import lru_cache
from typing import NamedTuple

from orchestrator.jobs.records import JobRecord
from orchestrator.review.target import read_branch
from sandbox.git.changes import Change, list_changes
from sandbox.git.repository import Repository
from sandbox.git.three_way import merge_branches
from sandbox.system.paths import parents_of

_CACHED_CHANGES = 300
_CACHED_TRIALS = 10_000


class _Footprint(NamedTuple):
    files: frozenset[str]
    folders: frozenset[str]
    renamed_from: frozenset[str]  # folders, which may have been renamed whole


@lru_cache(_CACHED_CHANGES)
def changes_of(repository: Repository, base: str, head: str) -> tuple[Change, ...]:
    return tuple(list_changes(repository, base, head)) if base != head else ()


@lru_cache(_CACHED_CHANGES)
def _footprint(repository: Repository, base: str, head: str) -> _Footprint:
    changes = changes_of(repository, base, head)
    files = frozenset(path for change in changes for path in change.paths)
    return _Footprint(
        files,
        frozenset(parent for path in files for parent in parents_of(path)),
        frozenset(posixpath.dirname(change.old_path) for change in changes if change.old_path),
    )


def _may_meet(one: JobRecord, other: JobRecord) -> bool:
    a, b = (_footprint(job.repository, job.lineage.base, job.lineage.head) for job in (one, other))
    return bool(
        a.files & b.files
        or (a.files | a.renamed_from) & b.folders
        or (b.files | b.renamed_from) & a.folders
    )


@lru_cache(_CACHED_TRIALS)
def _conflicts(repository: Repository, base: str, onto: str, head: str) -> tuple[str, ...]:
    return tuple(merge_branches(repository, base, onto, head).conflicts)


@lru_cache(_CACHED_TRIALS)
def _conflicts_in_turn(
    repository: Repository, tip: str | None, first: tuple[str, str], second: tuple[str, str]
) -> tuple[str, ...]:
    landed = first[1]
    if tip and tip != first[0]:
        merged = merge_branches(repository, first[0], tip, first[1])
        landed = landed if merged.conflicts else merged.tree
    conflicts = merge_branches(repository, second[0], landed, second[1]).conflicts
    if conflicts and tip and tip != second[0]:  # those are not the first one's doing
        anyway = _conflicts(repository, second[0], tip, second[1])
        conflicts = [path for path in conflicts if path not in anyway]
    return tuple(conflicts)


def target_tip(job: JobRecord) -> str | None:
    return read_branch(job.repository, job.target)[1] if job.target else None


def conflicts_between(job: JobRecord, other: JobRecord, tip: str | None) -> list[str]:
    """Return the paths in which one job would conflict after the other landed on `tip`."""
    if job.id == other.id or (job.common_dir, job.target) != (other.common_dir, other.target):
        return []
    if job.scratch or not _may_meet(job, other):
        return []
    # The older first, as a job may build on it. That also makes one trial serve both reviews.
    older, newer = sorted((job, other), key=lambda each: (each.created_at, each.id))
    first, second = ((each.lineage.base, each.lineage.head) for each in (older, newer))
    return list(_conflicts_in_turn(job.repository, tip, first, second))
