"""What prune clears besides jobs: caches, the pool, expired undo data, and what crashes left."""

import os
import re
from contextlib import suppress

from orchestrator.checkouts.downloads import clear_downloads
from orchestrator.checkouts.pool import empty_pool, sweep_pools
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord, name_some, now
from orchestrator.jobs.workspace import drop_pins, pin_prefix, side_folders
from orchestrator.operations import operation_log
from orchestrator.operations.removal import FAILURES
from orchestrator.tasks.refill import stop_refill
from sandbox.git.registry import Worktree, WorktreeEntry, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder, disk_usage, empty_trash, trash_folder
from sandbox.system.locks import is_held, locked
from sandbox.worktree.delete import delete_worktree

_UNDO_FOLDERS = ("rescued", "large", "patches")


def clear_leftovers(context: Context, repository: Repository, dry_run: bool) -> int:
    """Delete the pool, expired undo data and what crashes left. Return the bytes freed."""
    root = context.worktree_root
    freed = remove_pool(context, repository, dry_run=dry_run)
    freed += _expire(context, repository, dry_run)
    if context.home.scratch.exists():  # no caller ever stands in that repository
        freed += _expire(context, Repository(context.home.scratch), dry_run)
    if dry_run:
        return freed + disk_usage(trash_folder(root))

    sweep_pools(context.home)
    for entry in list_worktrees(repository):
        with suppress(*FAILURES):
            _clear_orphan(context, repository, entry)
    _clear_dead_locks(context)
    oldest = (now() - operation_log.UNDO_PERIOD).timestamp()
    context.store.database.execute("DELETE FROM check_runs WHERE ended_at < ?", (oldest,))
    if repository.refs("refs/sidebranch/cluster/"):
        from orchestrator.cluster.transport import clear_remote_refs

        clear_remote_refs(context, repository)
    return freed + empty_trash(root)


def remove_pool(context: Context, repository: Repository, *, dry_run: bool = False) -> int:
    """Remove the repository's pooled checkouts that are not leased, and return their bytes."""
    if not dry_run:
        stop_refill(context, repository.common_dir)
    return empty_pool(context.home, repository, dry_run=dry_run)


def _clear_dead_locks(context: Context) -> None:
    """Delete the locks of operations that were killed before they were on record."""
    for lock in context.home.folder("live").glob("operation-*.lock"):
        if not is_held(lock):
            with operation_log.operation_lock(context, lock.stem.removeprefix("operation-")):
                pass


def _has_expired(job: JobRecord) -> bool:
    is_closed = job.settled and job.review not in ("pending", "published")
    is_gone = not job.has_branch and not job.has_worktree
    return is_closed and is_gone and job.touched_at < now() - operation_log.UNDO_PERIOD


def _expire(context: Context, repository: Repository, dry_run: bool) -> int:
    freed = 0
    pinned = {ref.split("/")[3] for ref in repository.refs("refs/sidebranch/jobs/")}
    # The pins of a job that we do not know belong to another state folder.
    beside = [path.name for path in side_folders(context.worktree_root, "any")[1].parent.glob("*")]
    for job_id in filter(context.store.has, {*pinned, *beside}):
        if not _has_expired(context.store.get(job_id)):
            continue
        with locked(context.home.job_lock(job_id)):
            job = context.store.get(job_id)
            is_here = job.common_dir == repository.common_dir
            if not _has_expired(job) or (job.repository.exists and not is_here):
                continue
            folders = [context.home.job_files(job_id).root / name for name in _UNDO_FOLDERS]
            folders += side_folders(job.worktree_root, job_id)
            freed += sum(map(disk_usage, folders))
            if not dry_run:
                for folder in folders:
                    delete_folder(folder)
                drop_pins(repository, job_id)
    if not dry_run:
        with context.store.transaction():
            for operation in operation_log.newest(context, repository, ["done"], -1):
                if operation.created_at < now() - operation_log.UNDO_PERIOD:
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
    prefix = pin_prefix(found[1])
    if entry.lock_reason is not None or not repository.refs(prefix):
        return
    if entry.head:
        repository.set_refs({f"{prefix}saved/{entry.head}": entry.head})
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
    if busy := [job.id for job in jobs if not job.settled or context.store.tasks_of(job.id)]:
        raise _in_use(f"job {name_some(busy)}")
    size = disk_usage(caches)
    if not dry_run:
        stop_refill(context, repository.common_dir)
        if not clear_downloads(home, caches):
            raise _in_use("a running command")
        for job in jobs:
            _set_up_again(context, job)
    return size


def _in_use(user: str) -> SidebranchError:
    step = NextStep("Let it end, with {wait}, or end it with {kill}. Then prune again.")
    return SidebranchError("JOB_RUNNING", f"This repository's caches are in use by {user}.", step)


def _set_up_again(context: Context, job: JobRecord) -> None:
    """Have setup run before the job's next turn, as its virtualenv may link into the caches."""
    with locked(context.home.job_lock(job.id)), context.store.transaction():
        job = context.store.get(job.id)
        if job.settled:
            job.set_up = None
            context.store.save(job)
