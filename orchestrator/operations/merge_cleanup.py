"""What follows a landing: the merged job's worktree and branch go, and so may its rivals."""

from contextlib import suppress

from orchestrator.jobs.context import Context
from orchestrator.jobs.overwrite import Kept
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import problem
from orchestrator.jobs.workspace import Found
from orchestrator.operations.discard import discard_into
from orchestrator.operations.operation_log import Operation
from orchestrator.operations.removal import (
    FAILURES,
    Tally,
    conclude,
    reason_of,
    remove,
    resume_removal,
)
from sandbox.system.locks import locked


def clear_away(
    context: Context, operation: Operation, tally: Tally, merged: Found | None = None
) -> None:
    """Remove the merged job's worktree and branch, and any rivals named. Safe to repeat."""
    with locked(context.home.job_lock(operation.entries[0].job_id)):
        _remove_merged(context, operation, tally, merged)
    _discard_other_attempts(context, operation, tally)
    conclude(context, operation)


def _remove_merged(
    context: Context, operation: Operation, tally: Tally, merged: Found | None
) -> None:
    """Remove the merged job's worktree, or warn that it must stay: the merge has landed."""
    entry = operation.entries[0]
    if not entry.to_remove or resume_removal(context, operation, entry):
        return
    job = context.store.get(entry.job_id)
    if len(job.runs) != entry.runs or job.last_operation_id != operation.id:
        entry.to_remove = False
        return
    try:
        if merged is None:
            work = current_work(context, job)
            job, merged = work.job, work.found
        if job.review == "pending":
            raise Kept("It was edited while the merge ran. Review and merge that too.")
        return remove(context, operation, entry, job, merged, tally)
    except FAILURES as error:
        if entry.saved:
            return  # half removed: the next command tries again
        reason = reason_of(error)
    with suppress(*FAILURES):
        current_work(context, context.store.get(job.id))  # an edit makes it pending again
    entry.to_remove = False
    warn(context, job.id, "WORKTREE_KEPT", f"The worktree and branch stay. {reason}")


def _discard_other_attempts(context: Context, operation: Operation, tally: Tally) -> None:
    for entry in [each for each in operation.entries[1:] if each.to_remove]:
        try:
            discard_into(context, operation, entry.job_id, tally, only_pending=True)
        except FAILURES as error:
            message = f"Attempt {entry.job_id} was not discarded. {reason_of(error)}"
            warn(context, operation.entries[0].job_id, "ATTEMPT_KEPT", message)


def warn(context: Context, job_id: str, code: str, message: str) -> None:
    with context.store.edit(job_id) as job:
        job.warn(problem(code, message))
