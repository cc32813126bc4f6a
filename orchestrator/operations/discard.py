"""Discarding a job, and dropping what we keep of one."""

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.workspace import drop_traces, pin_prefix
from orchestrator.operations import operation_log
from orchestrator.operations.operation_log import Entry, Operation
from orchestrator.operations.removal import Tally, conclude, last_look, remove, resume_removal
from orchestrator.operations.target_move import turn_to_land
from orchestrator.review.results import Discarded
from orchestrator.running.stop import stop_job
from sandbox.git.registry import list_worktrees
from sandbox.system.deletion import empty_trash
from sandbox.system.locks import locked

_UNDECIDED = ("pending", "published")


def discard_job(context: Context, job_id: str, purge: bool = False) -> Discarded:
    job = context.job(job_id, to_change=True)
    operation = Operation(kind="discard", state="removing", description=f"Discarded {job.name}")
    tally = Tally()
    with operation_log.working_on(context, operation.id):
        try:
            discard_into(context, operation, job.id, tally)
        finally:
            operation_id = conclude(context, operation)
    if purge:
        _purge(context, job.id)
    return Discarded(
        job=context.store.get(job.id).public(),
        operation_id=None if purge else operation_id,
        not_recoverable=tally.not_recoverable,
    )


def discard_into(
    context: Context, operation: Operation, job_id: str, tally: Tally, *, only_pending: bool = False
) -> None:
    """Stop and remove a job as a part of `operation`, which may have begun on it already."""
    was_running = not context.store.get(job_id).settled
    stop_job(context, job_id)
    with locked(context.home.job_lock(job_id)):
        earlier = next((each for each in operation.entries if each.job_id == job_id), None)
        if earlier and resume_removal(context, operation, earlier):
            return
        repository = context.store.get(job_id).repository
        if operation_log.unfinished_landings(context, repository):
            with turn_to_land(context, repository):  # a merge of it may have died as we waited
                pass
        job = context.store.get(job_id)
        job.require_settled()
        if only_pending and job.review not in (*_UNDECIDED, "empty"):
            return
        listed = list_worktrees(repository)
        work = last_look(context, job, listed)
        # One that was stopped before it changed anything is discarded, rather than just empty.
        is_undecided = work.job.review in _UNDECIDED or (was_running and job.review == "empty")
        if not is_undecided and (only_pending or not (job.has_branch or job.has_worktree)):
            return
        entry = Entry.of(work.job, "discarded" if is_undecided else None)
        operation.entries = [*(each for each in operation.entries if each is not earlier), entry]
        remove(context, operation, entry, work, listed, tally)


def _purge(context: Context, job_id: str) -> None:
    from orchestrator.reports.ask_files import remove_files

    with locked(context.home.job_lock(job_id)):
        job = context.store.get(job_id)
        job.require_settled()
        if job.has_branch or job.has_worktree:  # an undo or a commit got in first
            return
        drop_traces(context.home, job.repository, job.id)
        remove_files(job)
    empty_trash(job.worktree_root)


def is_pinned(job: JobRecord) -> bool:
    """False once its commits were purged or have expired."""
    return job.repository.resolve(f"{pin_prefix(job.id)}head") is not None
