"""A kill is a stored request and a wake-up: no process id is ever trusted."""

import time

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.tasks import queue
from orchestrator.tasks.interrupted import recover_jobs

_PATIENCE_SECONDS = 50  # clients give up on a call after 60


def stop_job(context: Context, job_id: str, signal: str = "SIGTERM") -> JobRecord:
    """Return the job once it has settled, and no merge, check or command runs for it any more."""
    store = context.store
    call_off(context, job_id)
    with store.transaction() as database:
        job = store.get(job_id)
        if job.settled:
            return job
        job.stop_signal = job.stop_signal or signal
        store.save(job)
        database.execute("UPDATE queue SET stopping = 1 WHERE job_id = ?", (job_id,))
    queue.ring(context.home, job_id)

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while job_id in store.unsettled_ids():
        if time.monotonic() > deadline:
            message = f"Job {job_id} was told to stop and is still saving its work. Wait for it."
            raise SidebranchError("JOB_RUNNING", message)
        time.sleep(0.02)
        recover_jobs(context)
    return store.get(job_id)


def call_off(context: Context, job_id: str) -> None:
    files, deadline = context.home.job_files(job_id), time.monotonic() + _PATIENCE_SECONDS
    while locks := files.trials():
        if time.monotonic() > deadline:
            message = f"The checks or command of job {job_id} were told to stop, and have not yet."
            raise SidebranchError("JOB_RUNNING", f"{message} Try again in a moment.")
        for lock in locks:
            lock.with_suffix(".stop").touch(0o600)
        time.sleep(0.02)
