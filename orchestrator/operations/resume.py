"""Taking up an operation whose process died."""

import sqlite3
from contextlib import ExitStack, suppress

from orchestrator.jobs.context import Context
from orchestrator.operations import operation_log
from orchestrator.operations.discard import clean_up_after_merge
from orchestrator.operations.operation_log import Operation
from orchestrator.operations.removal import (
    FAILURES,
    finish_operation,
    resume_removal,
)
from orchestrator.operations.target_move import landing_lock
from orchestrator.operations.undo import restore_all
from sandbox.system.locks import is_held, locked


def resume_if_dead(context: Context, operation_id: str) -> None:
    if is_held(operation_log.liveness_lock(context, operation_id)):
        return
    # A repository that is out of reach must not stop work in the others. The next command retries.
    with suppress(*FAILURES, sqlite3.Error), operation_log.operation_lock(context, operation_id):
        if operation := operation_log.lookup(context, operation_id):
            repository = context.job(operation.entries[0].job_id).repository
            with landing_lock(context, repository):  # which settles any landing
                operation = operation_log.lookup(context, operation_id)
        if operation is None:
            return
        if operation.landing:
            operation.landing.finish()
        if operation.state == "removing":
            _resume_removing(context, operation)
        elif operation.state == "restoring":
            with ExitStack() as locks:
                for job_id in sorted(entry.job_id for entry in operation.entries):
                    locks.enter_context(locked(context.home.job_lock(job_id)))
                restore_all(context, operation)


def _resume_removing(context: Context, operation: Operation) -> None:
    """A merge is finished. A discard or prune stops at the jobs whose worktree has gone."""
    if operation.merge:
        return clean_up_after_merge(context, operation)
    for entry in [each for each in operation.entries if each.to_remove]:
        with locked(context.home.job_lock(entry.job_id)):
            resume_removal(context, operation, entry)
    finish_operation(context, operation)
