"""The start and end of the task in which a job lands by itself. Until it ends, callers wait."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.reports import announce
from orchestrator.tasks import queue
from orchestrator.tasks.launcher import launcher_for
from orchestrator.tasks.task import Task, add_task, new_task_id


@contextmanager
def landing_if_due(context: Context, job: JobRecord) -> Iterator[None]:
    """Run the block in a transaction that also starts the job's landing, if that is due."""
    is_done = job.status == "completed" and job.checks_passed is not False and not job.question
    if not (job.lands_itself and is_done):
        with context.store.transaction():
            yield
        return
    with (
        launcher_for(context.home).supervisor() as supervisor,
        supervisor.taking(task_id := new_task_id(), "land"),
        context.store.transaction(),
    ):
        yield
        add_task(context.store, task_id, "land", "", [job.id], len(job.runs))


@contextmanager
def ending_landing(context: Context, task: Task, error: SidebranchError | None) -> Iterator[None]:
    """Store the landing's outcome along with the block's changes, then tell those who wait."""
    with context.store.edit(task.job_ids[0]) as job:
        yield
        if has_ended := len(job.runs) == task.request:  # else it is back with its agent
            job.unseen = True
            job.yields_to = error.details.get("yields_to", []) if error else []
            if error and job.review == "pending":
                cause = f"It did not land by itself. {error.cause}"
                job.warn(problem("NOT_MERGED", cause, error.step))
    queue.wake_waiting(context.store.database, context.home)
    if has_ended:
        announce(context, job)
