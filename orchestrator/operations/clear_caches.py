"""Clearing a repository's caches at the user's wish."""

from orchestrator.checkouts.downloads import clear_downloads
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord, name_some
from orchestrator.tasks.refill import stop_refill
from sandbox.git.repository import Repository
from sandbox.system.deletion import disk_usage
from sandbox.system.locks import locked


def clear_repositorys_caches(context: Context, repository: Repository, dry_run: bool) -> int:
    """Return the bytes freed."""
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
    """Have setup run before its next turn, as its virtualenv may link to what was cleared."""
    with locked(context.home.job_lock(job.id)), context.store.transaction():
        job = context.store.get(job.id)
        if job.settled:
            job.set_up = None
            context.store.save(job)
