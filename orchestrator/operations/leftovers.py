"""Clearing what prune finds besides jobs: caches, the pool, expired undo data, crash debris."""

import os
import re
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from orchestrator.checkouts.downloads import clear_downloads
from orchestrator.checkouts.pool import (
    empty_pool,
    pool_entries,
    pool_folder,
    stale_entries,
    sweep_pools,
)
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import UNDO_PERIOD, JobRecord, now
from orchestrator.jobs.workspace import side_folders
from orchestrator.operations import operation_log
from orchestrator.operations.removal import FAILURES
from orchestrator.tasks.refill import stop_refill
from orchestrator.wording import name_some
from sandbox.git.pins import Pins, pin_owners
from sandbox.git.registry import Worktree, WorktreeEntry, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder, disk_usage, empty_trash
from sandbox.system.locks import is_held, locked
from sandbox.worktree.delete import delete_worktree
from sandbox.worktree.removed import saved_folder, thin_all

_UNDO_FOLDERS = ("rescued", "patches")


class DiskUse(NamedTuple):
    """The bytes that we keep for all repositories, by kind. A prune here frees the `leftovers`."""

    worktrees: int
    spares: int
    undo: int
    downloads: int
    records: int
    leftovers: int


def measure_disk(context: Context, repository: Repository) -> DiskUse:
    home, root = context.home, context.worktree_root
    entries = [each for pool in home.root.glob("spares/*") for each in pool_entries(home, pool)]
    spares = sum(entry.size for entry in entries)
    saved, downloads = disk_usage(saved_folder(root)), disk_usage(home.root / "caches")
    jobs = [job for job in context.store.find(only_open=True) if job.has_worktree]
    folders = (each for job in jobs for each in (job.worktree, home.job_files(job.id).environment))
    worktrees = sum(map(disk_usage, folders))
    total = disk_usage(home.root) + (0 if root.is_relative_to(home.root) else disk_usage(root))
    pins = {each: Pins(repository, each).size for each in pin_owners(repository)}
    gone = (each for each in filter(context.store.has, pins) if _is_gone(context.store.get(each)))
    undo = saved + sum(pins[each] for each in gone)
    return DiskUse(
        worktrees=worktrees,
        spares=spares,
        undo=undo,
        downloads=downloads,
        records=max(0, total + sum(pins.values()) - worktrees - spares - undo - downloads),
        leftovers=clear_leftovers(context, repository, dry_run=True),
    )


def clear_leftovers(
    context: Context, repository: Repository, dry_run: bool, *, undo_data: bool = False
) -> int:
    """Delete the pool, expired undo data and what crashes left. Return the bytes freed."""
    home, root = context.home, context.worktree_root
    freed = _size_of_spares(context, repository)  # as in a dry run, less one that is being made
    freed += _expire(context, repository, dry_run, everything=undo_data)
    if home.scratch.exists():  # no caller ever stands in that repository
        freed += _expire(context, Repository(home.scratch), dry_run)
    if dry_run:
        return freed

    remove_pool(context, repository)
    sweep_pools(home)
    for entry in list_worktrees(repository):
        with suppress(*FAILURES):
            _clear_orphan(context, repository, entry)
    _clear_dead_locks(context)
    oldest = (now() - UNDO_PERIOD).timestamp()
    context.store.database.execute("DELETE FROM check_runs WHERE ended_at < ?", (oldest,))
    if repository.refs("refs/sidebranch/cluster/"):
        from orchestrator.cluster.transport import clear_remote_refs

        clear_remote_refs(context, repository)
    # Not counted: it is the rest of earlier removals, which a process may be deleting right now.
    empty_trash(root)
    thin_all(root)
    return freed


def _size_of_spares(context: Context, repository: Repository) -> int:
    home = context.home
    entries = [*pool_entries(home, pool_folder(home, repository)), *stale_entries(home)]
    return sum({entry.name: entry.size for entry in entries if entry.is_free}.values())


def expire_daily(context: Context, repository: Repository) -> None:
    """Delete the repository's expired undo data, unless that was done in the last day."""
    done = (
        context.home.folder("locks") / f"expired-{context.home.caches(repository.common_dir).name}"
    )
    with suppress(*FAILURES):
        if not done.exists() or time.time() - done.stat().st_mtime > 24 * 3600:
            done.touch()
            _expire(context, repository, dry_run=False)


def remove_pool(context: Context, repository: Repository) -> None:
    """Remove the repository's pooled checkouts that are not leased."""
    stop_refill(context, repository.common_dir)
    empty_pool(context.home, repository)


def _clear_dead_locks(context: Context) -> None:
    """Delete the locks of operations that were killed before they were on record."""
    for lock in context.home.folder("live").glob("operation-*.lock"):
        if not is_held(lock):
            with operation_log.operation_lock(context, lock.stem.removeprefix("operation-")):
                pass


def _is_gone(job: JobRecord) -> bool:
    is_closed = job.settled and job.review not in ("pending", "published")
    return is_closed and not job.has_branch and not job.has_worktree


def _has_expired(job: JobRecord, oldest: datetime) -> bool:
    return _is_gone(job) and job.touched_at < oldest


def _expire(
    context: Context, repository: Repository, dry_run: bool, *, everything: bool = False
) -> int:
    """Delete the undo data that is too old, or the repository's `everything`. Return its bytes."""
    freed, oldest = 0, now() if everything else now() - UNDO_PERIOD
    # The pins of a job that we do not know belong to another state folder.
    beside = [path.name for path in saved_folder(context.worktree_root).glob("*")]
    for job_id in filter(context.store.has, {*pin_owners(repository), *beside}):
        if not _has_expired(context.store.get(job_id), oldest):
            continue
        with locked(context.home.job_lock(job_id)):
            job = context.store.get(job_id)
            is_here = job.common_dir == repository.common_dir
            # A repository that seems gone may have moved, or lie on a disk that is not mounted.
            is_due = _has_expired(job, oldest if is_here else now() - UNDO_PERIOD)
            if not is_due or (job.repository.exists and not is_here):
                continue
            folders = [context.home.job_files(job_id).root / name for name in _UNDO_FOLDERS]
            folders += side_folders(job.worktree_root, job_id)
            freed += sum(map(disk_usage, folders)) + Pins(repository, job_id).size
            if not dry_run:
                for folder in folders:
                    delete_folder(folder)
                Pins(repository, job_id).drop()
    if not dry_run:
        with context.store.transaction():
            for operation in operation_log.undoable_in(context, repository):
                if operation.created_at < oldest:
                    operation.state = "expired"
                    operation_log.save(context, operation)
    return freed


def _clear_orphan(context: Context, repository: Repository, entry: WorktreeEntry) -> None:
    """Delete git's record of a worktree of ours whose folder and job are both gone.

    A folder without a job stays, since it may belong to another state folder.
    """
    found = re.search("-([0-9a-f]{8})$", entry.path.name)
    is_ours = found and entry.path.parent.parent == context.worktree_root
    if not (found and is_ours) or os.path.lexists(entry.path) or context.store.has(found[1]):
        return
    if entry.lock_reason is not None or not (pins := Pins(repository, found[1])).exist:
        return
    if entry.head:
        pins.add(entry.head)
    delete_worktree(Worktree(repository, entry.path), context.worktree_root)
    if entry.head and entry.branch and entry.branch.endswith(entry.path.name):
        ref = f"refs/heads/{entry.branch}"
        if set(repository.refs(f"--contains={entry.head}", "refs/heads/")) - {ref}:
            repository.set_refs({ref: None}, {ref: entry.head})


def clear_repositorys_caches(context: Context, repository: Repository, dry_run: bool) -> int:
    """Delete what the repository's jobs downloaded, and return the bytes freed."""
    home, caches = context.home, context.home.caches(repository.common_dir)
    if not caches.exists():
        return 0
    found = context.store.find(common_dir=repository.common_dir, only_open=True)
    jobs = [job for job in found if job.confined]
    # Between two of their commands, these hold no lock.
    if busy := [job for job in jobs if not job.settled or context.store.tasks_of(job.id)]:
        raise _in_use(f"job {name_some(job.label for job in busy)}", busy[0].id)
    size = disk_usage(caches)
    if not dry_run:
        size += _size_of_spares(context, repository)  # the pool goes with them
        stop_refill(context, repository.common_dir)
        if not clear_downloads(home, caches):
            raise _in_use("a running command")
        size -= _size_of_spares(context, repository)
        for job in jobs:
            _set_up_again(context, job)
    return size


def _in_use(user: str, job_id: str | None = None) -> SidebranchError:
    step = NextStep("Let it end, with {wait}, or end it with {kill}. Then prune again.", job_id)
    return SidebranchError("JOB_RUNNING", f"This repository's caches are in use by {user}.", step)


def _set_up_again(context: Context, job: JobRecord) -> None:
    """Have setup run before the job's next turn, as its virtualenv may link into the caches."""
    with locked(context.home.job_lock(job.id)), context.store.transaction():
        job = context.store.get(job.id)
        if job.settled:
            job.set_up = None
            context.store.save(job)
