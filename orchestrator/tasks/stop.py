"""A kill is a stored request and a wake-up: no process id is ever trusted."""

import time

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.tasks import queue
from orchestrator.tasks.dependencies import is_held_back
from orchestrator.tasks.recovery import recover_tasks
from orchestrator.tasks.task import TaskKind, end_if_dead, get_task, request_stop

_PATIENCE_SECONDS = 50  # clients give up on a call after 60


def stop_job(context: Context, job_id: str, signal: str = "SIGTERM") -> JobRecord:
    """Return the job once it has settled, and no merge, check or command runs for it any more."""
    store = context.store
    call_off(context, job_id)
    with store.transaction() as database:
        job = store.get(job_id)
        if job.settled and not (is_held_back(job) or job.lands_itself):
            return job
        job.stop_signal = job.stop_signal or signal
        store.save(job)
        database.execute("UPDATE tasks SET stopping = id WHERE id = ?", (job_id,))
    queue.ring(context.home, job_id)
    request_stop(context, job_id, "land")  # which may have begun meanwhile

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while job_id in store.unsettled_ids():
        if time.monotonic() > deadline:
            message = f"Job {job.label} was told to stop and is still saving its work. Wait for it."
            raise SidebranchError("JOB_RUNNING", message)
        time.sleep(0.02)
        recover_tasks(context)
    return store.get(job_id)


def call_off(context: Context, job_id: str, *kinds: TaskKind) -> bool:
    """Stop the job's merge, checks and command, or its tasks of `kinds`. Return whether any ran."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    task_ids = request_stop(
        context, job_id, *kinds or ("land", "merge", "publish", "check", "command")
    )
    for task_id in task_ids:
        while (
            (task := get_task(context.store, task_id)) and task.is_live and job_id in task.job_ids
        ):
            if time.monotonic() > deadline:
                name = context.store.get(job_id).label
                message = f"What runs for job {name} was told to stop, and has not yet."
                raise SidebranchError("JOB_RUNNING", f"{message} Try again in a moment.")
            time.sleep(0.02)
            end_if_dead(context, task_id)
    return bool(task_ids)
