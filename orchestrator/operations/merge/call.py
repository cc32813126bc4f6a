"""The merge call. One whose checks must run is handed to a process that outlives its caller."""

from dataclasses import asdict

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations import operation_log
from orchestrator.operations.merge.loop import ChecksNeeded, InCaller, merge, only_result
from orchestrator.operations.recovery import recover
from orchestrator.review.results import Merged
from orchestrator.review.stack import Stack
from orchestrator.tasks.background import Background, Outcome

_MESSAGE_CHARS = 100_000


def merge_job(context: Context, job_id: str, request: MergeRequest) -> Merged:
    job = admit(context, job_id, request)
    work = Background(context, job.id, "merge", asdict(request))
    if not work.is_running():
        if is_latest(context.store.get(job.id), outcome := work.outcome()):
            return Merged.model_validate(work.tell(outcome))
        try:
            return only_result(merge(context, {job.id: request}, InCaller()))
        except ChecksNeeded as needed:
            _hand_over(work, needed.stack)
    if not work.ends_in_time():
        return Merged(
            job=context.store.get(job.id).public(), commit=None, operation_id=None, pending=True
        )
    if outcome := work.outcome(also_told=True):
        return Merged.model_validate(work.tell(outcome))
    recover(context)
    raise was_killed(job.id)


def was_killed(job_id: str) -> SidebranchError:
    step = NextStep("If {review} shows that it did not land, merge again.")
    return SidebranchError(
        "CHECKS_FAILED", f"The process that checked and merged job {job_id} was killed.", step
    )


def admit(context: Context, reference: str, request: MergeRequest) -> JobRecord:
    if len(request.message or "") > _MESSAGE_CHARS:
        message = f"message is over the limit of {_MESSAGE_CHARS} characters. Shorten it."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    job = context.job(reference, to_change=True)
    if job.review == "merged" and not request.dry_run:
        _revive_if_dropped(context, job)
    return job


def _hand_over(work: Background, stack: Stack) -> None:
    job, outcome = stack.top.job, work.outcome()  # left by one whose caller had gone
    is_same = outcome.get("commands", job.commands_digest) == job.commands_digest
    if is_same and work.is_awaited() and outcome.get("failed_tree") == stack.tree:
        work.tell(outcome)
    work.start("orchestrator.operations.merge.background", head=job.lineage.head)


def is_latest(job: JobRecord, outcome: Outcome) -> bool:
    """Whether it tells of a landing, and nothing has come since."""
    operation_id = outcome.get("result", {}).get("operation_id")
    return bool(operation_id) and (operation_id, outcome["runs"]) == (
        job.last_operation_id,
        len(job.runs),
    )


def _revive_if_dropped(context: Context, job: JobRecord) -> None:
    """After `git reset`, say, a job can be merged again."""
    from orchestrator.operations.undo import undo_operation, was_dropped

    operation = operation_log.lookup(context, job.last_operation_id or "")
    if operation and operation.merge and was_dropped(job, operation.merge):
        undo_operation(context, operation.id)
