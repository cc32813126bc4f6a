"""The merge call. One whose checks must run is handed to a process that outlives its caller."""

import time
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.errors import SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations import operation_log
from orchestrator.operations.background_merge import BackgroundMerge
from orchestrator.operations.merge import Unchecked, merge
from orchestrator.review.results import Merged

PATIENCE_SECONDS = 45.0  # clients give up on a call after 60
_MESSAGE_CHARS = 100_000


class _HandedOver(Exception):
    pass


def merge_job(context: Context, job_id: str, request: MergeRequest) -> Merged:
    if len(request.message or "") > _MESSAGE_CHARS:
        message = f"message is over the limit of {_MESSAGE_CHARS} characters. Shorten it."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    deadline = time.monotonic() + PATIENCE_SECONDS
    job = context.job(job_id, to_change=True)
    if job.review == "merged" and not request.dry_run:
        _revive_if_dropped(context, job)
    checked = BackgroundMerge(context, job.id, request)

    def hand_over(unchecked: Unchecked) -> None:
        checked.raise_failure_on(unchecked.tree)
        checked.start(unchecked.proposal.job.lineage.head)
        raise _HandedOver

    if not checked.is_running():
        with suppress(_HandedOver):
            return checked.take_success() or merge(context, job.id, request, hand_over)
    while checked.is_running():
        if time.monotonic() > deadline:
            job = context.store.get(job.id)
            return Merged(job=job.public(), commit=None, operation_id=None, pending=True)
        time.sleep(0.02)
    return checked.take_outcome()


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
