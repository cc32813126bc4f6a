"""Sending a job back to the queue until its agent's usage limit resets."""

from datetime import UTC, datetime, timedelta
from itertools import takewhile

from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import now
from orchestrator.runs.execute import add_retry
from orchestrator.runs.run_context import RunContext
from orchestrator.tasks import queue

_MOST_TRIES = 12  # with no reset time, these span seven hours, which outlasts a five-hour window
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 3600


def wait_with_others(context: Context, run_context: RunContext) -> bool:
    """Queue the job if another waits for the same agent's limit, and return whether it did."""
    job = run_context.job
    until = queue.limit_of(context.store.database, job.run.agent)
    if not (until and job.wait_for_limit) or job.fallback:
        return False
    _wait(context, run_context, datetime.fromtimestamp(until, UTC))
    return True


def wait_for_reset(context: Context, run_context: RunContext) -> bool:
    """Queue the job for another try if its run met a limit, and return whether it did."""
    job, run = run_context.job, run_context.job.run
    tries = len(list(takewhile(lambda each: each.met_limit, reversed(job.runs))))
    is_saved = run.head_commit and not run.due_tree
    if not (job.wait_for_limit and is_saved and 0 < tries <= _MOST_TRIES) or job.is_out_of_money:
        return False
    # Also with a reset time, the pause grows: the limit may be back after each request.
    pause = 2 ** (tries - 1) * (1 if run.resets_at else _FIRST_PAUSE_SECONDS)
    earliest = now() + timedelta(seconds=min(pause, _LONGEST_PAUSE_SECONDS))
    add_retry(run_context)
    _wait(context, run_context, max(earliest, run.resets_at or earliest))
    return True


def _wait(context: Context, run_context: RunContext, until: datetime) -> None:
    job = run_context.job
    states.wait_for_limit(job, until)
    run_context.events.log(f"[{job.limit_notice}]\n")
    with context.store.transaction() as database:
        run_context.checkpoint()
        queue.give_up_slot(database, job.id, job.run.agent, until.timestamp())
    queue.wake_waiting(context.store.database, context.home)
