"""Ending the tasks whose processes died. Whoever finds the lock of a live task free does that."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.jobs.context import Context
from orchestrator.tasks.task import clear_after_crash, end_if_dead
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.system.locks import acquire, is_held, locked


def recover_tasks(context: Context) -> None:
    home = context.home
    query = "SELECT id, kind, needs_slot FROM tasks WHERE ended_at IS NULL"
    rows = context.store.database.execute(query).fetchall()
    if any(kind == "job" and not is_local for _, kind, is_local in rows):
        from orchestrator.tasks.to_cluster import ensure_follower

        ensure_follower(home)
    for task_id, kind, is_local in rows:
        if kind != "job":
            end_if_dead(context, task_id)
        elif is_local and not is_held(home.liveness_lock(task_id)):
            _settle_if_dead(context, task_id)
    live = {row[0] for row in rows}
    for lock in home.folder("live").glob("????????.lock"):
        if lock.stem not in live and not is_held(lock):
            with suppress(GitError, OSError):  # the next command tries again
                _take_back_start(context, lock)


def _settle_if_dead(context: Context, job_id: str) -> None:
    with locked(context.home.job_lock(job_id)):
        # The write lock waits for a runner that is settling the job at this moment.
        with context.store.transaction():
            job = context.store.get(job_id)
            is_dead = not job.settled and not is_held(context.home.liveness_lock(job_id))
        if is_dead:
            from orchestrator.tasks.finish import finish_interrupted

            clear_after_crash(context.home, job_id)
            finish_interrupted(context, job)


def _take_back_start(context: Context, path: Path) -> None:
    """Delete what a start left that failed or died before it had stored its job."""
    from orchestrator.jobs.workspace import drop_traces

    with open(acquire(path, wait=False), "rb") as lock:
        common_dir = os.fsdecode(lock.read())
        if os.path.isdir(common_dir) and not context.store.has(path.stem):
            drop_traces(context.home, Repository(Path(common_dir)), path.stem)
        path.unlink()
