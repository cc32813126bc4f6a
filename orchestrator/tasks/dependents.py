"""Letting the jobs that waited for another go on, once that is repaired, answered or merged."""

from contextlib import suppress

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.limits import UNSETTLED_JOBS
from orchestrator.jobs.records import JobRecord
from orchestrator.tasks.dependencies import fault_of, is_held_back

_DONE = ("merged", "applied", "empty")


def release_dependents(context: Context, job_id: str) -> None:
    """Start or land the jobs that waited for this one. Hold no job's lock."""
    # A job comes after those that it waits for, except in a plan that a release stored.
    rows = context.store.database.execute(
        "SELECT id FROM jobs WHERE sequence > (SELECT sequence FROM jobs WHERE id = ?1) - ?2"
        " AND (status = 'failed' OR review = 'pending')"
        " AND instr(json_extract(record, '$.after', '$.yields_to'), ?1)",
        (job_id, UNSETTLED_JOBS),
    )
    for (other_id,) in rows.fetchall():
        restart_if_released(context, other := context.store.get(other_id))
        if all(context.store.get(each).review in _DONE for each in other.builds_on):
            land_if_due(context, other)


def land_if_due(context: Context, job: JobRecord) -> None:
    if job.lands_itself:
        from orchestrator.tasks.landing import landing_if_due

        # Then it stays pending. The merge or check that led here has succeeded all the same.
        with suppress(SidebranchError), with_error_codes(), landing_if_due(context, job):
            pass


def restart_if_released(context: Context, job: JobRecord) -> None:
    """Queue a job that was held back, if each of its dependencies is done or at work again."""
    others = map(context.store.get, job.after)
    if is_held_back(job) and not any(each.settled and fault_of(each) for each in others):
        from orchestrator.runs.inbox import Message
        from orchestrator.starting.follow_up import follow_up

        # Then it stays as it is, and its own follow-up names the cause.
        with suppress(SidebranchError), with_error_codes():
            follow_up(context, job.id, Message(""), update=False, if_running="refuse")
