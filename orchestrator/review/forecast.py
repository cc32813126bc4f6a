"""Forecasting conflicts between jobs, by trial merges of their stored commits.

Answers are cached by commit id, so they never go stale.
"""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from orchestrator.jobs.records import JobRecord
from orchestrator.review.target import read_branch
from sandbox.git.changes import Change, list_changes
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.git.three_way import MergedTree, merge_branches
from sandbox.system.paths import parents_of

_CACHED_CHANGES = 300
_CACHED_TRIALS = 10_000


class ConflictingJob(NamedTuple):
    """A job that conflicts with another."""

    job: JobRecord
    paths: list[str]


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


def may_meet(one: JobRecord, other: JobRecord) -> bool:
    """Return whether two jobs touch the same files or folders, so that only a trial can tell."""
    if one.id == other.id or one.scratch or one.target != other.target:
        return False
    try:
        a, b = (_footprint(j.repository, j.lineage.base, j.lineage.head) for j in (one, other))
    except GitError:  # damage to a job is for its own review to report
        return False
    return bool(
        a.files & b.files
        or (a.files | a.renamed_from) & b.folders
        or (b.files | b.renamed_from) & a.folders
    )


@lru_cache(_CACHED_TRIALS)
def _trial(repository: Repository, base: str, onto: str, head: str) -> MergedTree:
    return merge_branches(repository, base, onto, head)


def _with_job(onto: str, job: JobRecord) -> MergedTree:
    return _trial(job.repository, job.lineage.base, onto, job.lineage.head)


def conflicts_on(onto: str, job: JobRecord) -> list[str]:
    return _with_job(onto, job).named_conflicts


def target_tip(job: JobRecord) -> str | None:
    return read_branch(job.repository, job.target)[1] if job.target else None


def conflicting_jobs(
    job: JobRecord, others: Sequence[JobRecord], tip: str | None
) -> Iterator[ConflictingJob]:
    """Yield those of `others` that can't land on `tip` along with the job."""
    for other in _suspects(job, others, tip) if tip and others[2:] else others:
        with suppress(GitError):
            if paths := _conflicts_between(job, other, tip):
                yield ConflictingJob(other, paths)


def _suspects(job: JobRecord, others: Sequence[JobRecord], tip: str) -> Iterator[JobRecord]:
    """Leave out the jobs that all land together with this one, which saves a trial for each pair.

    The trials are in the jobs' own order, so that a list of many jobs shares them.
    """
    tree, together = tip, set()
    for each in sorted([*others, job], key=_age):
        if not (merged := _with_job(tree, each)).conflicts:
            tree = merged.tree
            together.add(each.id)
    return (each for each in others if not {each.id, job.id} <= together)


def _age(job: JobRecord) -> tuple[object, ...]:
    return job.created_at, job.id


def _conflicts_between(job: JobRecord, other: JobRecord, tip: str | None) -> list[str]:
    """Return the paths in which one job would conflict after the other landed on `tip`."""
    # The older first, as a job may build on it. That also makes one trial serve both reviews.
    first, second = sorted((job, other), key=_age)
    landed = first.lineage.head
    if tip and tip != first.lineage.base and not (merged := _with_job(tip, first)).conflicts:
        landed = merged.tree
    conflicts = conflicts_on(landed, second)
    if conflicts and tip and tip != second.lineage.base:  # those are not the first one's doing
        anyway = conflicts_on(tip, second)
        conflicts = [path for path in conflicts if path not in anyway]
    return conflicts
