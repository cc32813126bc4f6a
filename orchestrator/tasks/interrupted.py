"""A free lock on an unsettled job means that its processes died: whoever looks settles it."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.jobs.context import Context
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.system.locks import acquire, is_held, locked


def recover_jobs(context: Context) -> None:
    home = context.home
    rows = context.store.database.execute("SELECT job_id, needs_slot FROM queue").fetchall()
    if not all(is_local for _, is_local in rows):
        from orchestrator.tasks.to_cluster import ensure_follower

        ensure_follower(home)
    for job_id, is_local in rows:
        if not is_local or is_held(home.liveness_lock(job_id)):
            continue
        with locked(home.job_lock(job_id)):
            # The write lock waits for a runner that is settling the job at this moment.
            with context.store.transaction():
                job = context.store.get(job_id)
                is_dead = not job.settled and not is_held(home.liveness_lock(job_id))
            if is_dead:
                from orchestrator.tasks.finish import finish_interrupted

                finish_interrupted(context, job)
    queued = {job_id for job_id, _ in rows}
    for lock in home.folder("live").glob("????????.lock"):
        if lock.stem not in queued and not is_held(lock):
            with suppress(GitError, OSError):  # the next command tries again
                _take_back_start(context, lock)


def _take_back_start(context: Context, path: Path) -> None:
    """For a start or follow-up that failed or died before it had stored the job."""
    from orchestrator.jobs.workspace import drop_traces

    with open(acquire(path, wait=False), "rb") as lock:
        common_dir = os.fsdecode(lock.read())
        if os.path.isdir(common_dir) and not context.store.has(path.stem):
            drop_traces(context.home, Repository(Path(common_dir)), path.stem)
        path.unlink()
