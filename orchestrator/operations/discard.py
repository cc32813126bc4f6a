"""Removing jobs that are decided: by a discard or purge, or after a merge."""

from contextlib import suppress

from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.database import erase_deleted
from orchestrator.jobs.overwrite import WorktreeKept
from orchestrator.jobs.own_change import UNDECIDED, DamagedJob, current_work
from orchestrator.jobs.records import JobRecord, Origin, problem
from orchestrator.jobs.workspace import WorkspaceContent, drop_traces
from orchestrator.operations import operation_log
from orchestrator.operations.leftovers import expire_daily, remove_pool
from orchestrator.operations.operation_log import Operation, OperationEntry
from orchestrator.operations.removal import (
    FAILURES,
    finish_operation,
    reason_of,
    remove,
    resume_removal,
)
from orchestrator.operations.target_move import landing_lock
from orchestrator.review.history import new_operation_id
from orchestrator.review.results import Discarded
from orchestrator.tasks.dependents import release_dependents
from orchestrator.tasks.stop import call_off, stop_job
from sandbox.system.deletion import empty_trash
from sandbox.system.locks import locked


def discard_job(
    context: Context, job_id: str, purge: bool = False, batch: str | None = None
) -> Discarded:
    job = context.job(job_id, to_change=True)
    operation = Operation(
        id=new_operation_id(batch),
        kind="discard",
        state="removing",
        description=f"Discarded {job.name}",
    )
    with operation_log.operation_lock(context, operation.id):
        try:
            discard_into(context, operation, job.id)
        finally:
            operation_id = finish_operation(context, operation)
    context.store.mark_seen([context.store.get(job.id)])
    release_dependents(context, job.id)
    expire_daily(context, job.repository)
    if purge:
        _purge(context, job.id)
    return Discarded(
        job=context.store.get(job.id).public(),
        operation_id=None if purge else operation_id,
    )


def discard_into(
    context: Context, operation: Operation, job_id: str, *, only_pending: bool = False
) -> None:
    """Stop and remove a job as a part of `operation`, which may have begun on it already."""
    was_running = not context.store.get(job_id).settled
    stop_job(context, job_id)
    with locked(context.home.job_lock(job_id)):
        earlier = next((each for each in operation.entries if each.job_id == job_id), None)
        if earlier and resume_removal(context, operation, earlier):
            return
        repository = context.store.get(job_id).repository
        if repository.exists and operation_log.unfinished_landings(context, repository):
            with landing_lock(context, repository):  # a merge of it may have died as we waited
                pass
        job = context.store.get(job_id)
        job.require_settled()
        if only_pending and job.review not in (*UNDECIDED, "empty"):
            return
        seen = None
        with suppress(DamagedJob):  # what can't be read is kept whole
            work = current_work(context, job)
            job, seen = work.job, work.found
        # One that was stopped before it changed anything is discarded, rather than just empty.
        is_undecided = job.review in UNDECIDED or (was_running and job.review == "empty")
        if not is_undecided and (only_pending or not (job.has_branch or job.has_worktree)):
            return
        entry = OperationEntry.of(job, "discarded" if is_undecided else None)
        operation.entries = [*(each for each in operation.entries if each is not earlier), entry]
        remove(context, operation, entry, job, seen)


def _purge(context: Context, job_id: str) -> None:
    from orchestrator.reports.ask_files import remove_files
    from orchestrator.reports.log import LogSettings, remove_events

    call_off(context, job_id, "preview")
    with locked(context.home.job_lock(job_id)):
        job = context.store.get(job_id)
        job.require_settled()
        if job.has_branch or job.has_worktree:  # an undo or a commit got in first
            return
        log = LogSettings.of(context.home, job.id)
        drop_traces(context.home, job.repository, job.id, job.worktree_root)
        remove_files(job)
        remove_events(job, log)
        with context.store.edit(job.id) as stored:
            _forget_texts(stored)
    remove_pool(context, job.repository)  # which may have its files, or its capture
    with context.store.transaction() as database:
        database.execute("DELETE FROM check_runs WHERE instr(job_ids, ?)", (job.id,))
        database.execute(
            "DELETE FROM tasks WHERE ended_at AND instr(job_ids || request, ?)", (job.id,)
        )
    erase_deleted(context.store.database)
    empty_trash(job.worktree_root)


def _forget_texts(job: JobRecord) -> None:
    """Erase all that a caller, an agent or a command wrote, except the job's name."""
    job.prompt, job.setup, job.check_commands, job.checks, job.warnings = "", None, {}, [], []
    job.prepared_ignored, job.made_ignored, job.conflicted, job.given_checks = [], [], [], []
    job.format = job.preview = job.given_setup = job.repository_setup = job.set_up = None
    job.origin = Origin(tool=job.origin.tool)
    job.forget_answers()
    for run in job.runs:
        run.summary, run.summary_chars, run.stderr_tail, run.conflicts = None, 0, "", []
        states.end_run(
            run, run.status, run.error and problem(run.error.code, "The job was purged.")
        )


def clean_up_after_merge(
    context: Context, operation: Operation, merged: WorkspaceContent | None = None
) -> None:
    """Remove the merged job's worktree and branch, and any rivals named. Safe to repeat."""
    with locked(context.home.job_lock(operation.entries[0].job_id)):
        _remove_merged(context, operation, merged)
    _discard_other_attempts(context, operation)
    finish_operation(context, operation)
    expire_daily(context, context.store.get(operation.entries[0].job_id).repository)


def _remove_merged(context: Context, operation: Operation, merged: WorkspaceContent | None) -> None:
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
            raise WorktreeKept("It was edited while the merge ran. Review and merge that too.")
        remove(context, operation, entry, job, merged)
        return
    except FAILURES as error:
        if entry.saved:
            return  # half removed: the next command tries again
        reason = reason_of(error)
    with suppress(*FAILURES):
        current_work(context, context.store.get(job.id))  # an edit makes it pending again
    entry.to_remove = False
    warn(context, job.id, "WORKTREE_KEPT", f"The worktree and branch stay. {reason}")


def _discard_other_attempts(context: Context, operation: Operation) -> None:
    for entry in [each for each in operation.entries[1:] if each.to_remove]:
        try:
            discard_into(context, operation, entry.job_id, only_pending=True)
        except FAILURES as error:
            name = context.store.get(entry.job_id).label
            message = f"Attempt {name} was not discarded. {reason_of(error)}"
            warn(context, operation.entries[0].job_id, "ATTEMPT_KEPT", message)


def warn(context: Context, job_id: str, code: str, message: str) -> None:
    with context.store.edit(job_id) as job:
        job.warn(problem(code, message))
