"""The merge call. One whose checks must run is handed to a process that outlives its caller."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from orchestrator.errors import NextStep, SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations import operation_log
from orchestrator.operations.merge.loop import Unchecked, merge
from orchestrator.operations.recovery import recover
from orchestrator.review.results import Merged
from orchestrator.trials.background import Background, Outcome

_MESSAGE_CHARS = 100_000


class _HandedOver(Exception):
    pass


def merge_job(context: Context, job_id: str, request: MergeRequest) -> Merged:
    if len(request.message or "") > _MESSAGE_CHARS:
        message = f"message is over the limit of {_MESSAGE_CHARS} characters. Shorten it."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    job = context.job(job_id, to_change=True)
    if job.review == "merged" and not request.dry_run:
        _revive_if_dropped(context, job)
    work = Background(context, job.id, "merge", asdict(request))

    def hand_over(unchecked: Unchecked) -> bool:
        job, outcome = unchecked.proposal.job, work.outcome()  # left by one whose caller had gone
        is_same = outcome.get("commands", job.commands_digest) == job.commands_digest
        if is_same and work.is_awaited() and outcome.get("failed_tree") == unchecked.tree:
            work.tell(outcome)
        work.start("orchestrator.operations.merge.background", head=job.lineage.head)
        raise _HandedOver

    if not work.is_running():
        if _is_latest(context.store.get(job.id), outcome := work.outcome()):
            return Merged.model_validate(work.tell(outcome))
        with suppress(_HandedOver):
            return merge(context, job.id, request, hand_over)
    if not work.ends_in_time():
        return Merged(
            job=context.store.get(job.id).public(), commit=None, operation_id=None, pending=True
        )
    if outcome := work.outcome(also_told=True):
        return Merged.model_validate(work.tell(outcome))
    recover(context)
    step = NextStep("If {review} shows that it did not land, merge again.")
    raise SidebranchError(
        "CHECKS_FAILED", f"The process that checked and merged job {job.id} was killed.", step
    )


def _is_latest(job: JobRecord, outcome: Outcome) -> bool:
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


def merge_many(
    context: Context, job_ids: Sequence[str], request: MergeRequest
) -> list[tuple[str, Merged | SidebranchError]]:
    """Land all that can be landed, in the order given but each after its dependencies."""
    outcomes: list[tuple[str, Merged | SidebranchError]] = []
    given: dict[str, str] = {}
    for reference in dict.fromkeys(job_ids):
        try:
            with named_failures():
                given.setdefault(context.job(reference, to_change=True).id, reference)
        except SidebranchError as error:
            outcomes.append((reference, error))
    for job_id in _dependencies_first(context, list(given)):
        try:
            with named_failures():
                while (result := merge_job(context, job_id, request)).pending:
                    pass
            outcomes.append((given[job_id], result))
        except SidebranchError as error:
            outcomes.append((given[job_id], error))
    return outcomes


def _dependencies_first(context: Context, job_ids: list[str]) -> list[str]:
    ordered: dict[str, None] = {}

    def add(job_id: str) -> None:
        if job_id in job_ids and job_id not in ordered:
            for other in context.store.get(job_id).after:  # always older, so there is no cycle
                add(other)
            ordered[job_id] = None

    for job_id in job_ids:
        add(job_id)
    return list(ordered)
