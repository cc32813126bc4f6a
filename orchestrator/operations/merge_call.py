"""Merging one job or several. From the first stack that must be checked, a task goes on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from orchestrator.checkouts.session import Stopped
from orchestrator.errors import NextStep, SidebranchError, readable, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.limits import check_accept
from orchestrator.jobs.own_change import present_state
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.store import dependencies_first
from orchestrator.operations import operation_log
from orchestrator.operations.merge_loop import ChecksNeeded, MergeResults, merge
from orchestrator.operations.recovery import recover
from orchestrator.operations.target_move import MOST_STACKED
from orchestrator.review.history import batch_of, new_operation_id
from orchestrator.review.inspection import read_work
from orchestrator.review.listing import find_records, latest_step
from orchestrator.review.results import Landed, Merged, Queued
from orchestrator.review.stack import Requests, Stack
from orchestrator.review.triage import Triage
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.task import (
    Task,
    await_task,
    error_as_json,
    error_from_json,
    latest_task,
    start_task,
    task_key,
    update_task,
)

_MOST_JOBS = 256
_MESSAGE_CHARS = 100_000
Results = list[tuple[str, Merged | SidebranchError]]  # each with the job's id, if it has one


def merge_job(context: Context, job_id: str, request: MergeRequest) -> Merged:
    check_accept(context, request.accept)
    job = _admit(context, job_id, request)
    if (outcomes := _merge_all(context, {job.id: request}, is_batch=False)) is None:
        return Merged(job=Triage(context).job(job.id), commit=None, operation_id=None, pending=True)
    if isinstance(outcome := outcomes[job.id], SidebranchError):
        raise outcome
    return outcome


def merge_many(
    context: Context,
    references: Sequence[str],
    request: MergeRequest,
    expected_heads: Mapping[str, str],
) -> Results | None:
    """Merge in the order given, but each after its dependencies. Return None while checks run."""
    if len(references) > _MOST_JOBS:
        message = f"job_ids is over the limit of {_MOST_JOBS} jobs. Merge fewer at once."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    check_accept(context, request.accept)
    results: Results = []
    jobs = dict[str, JobRecord]()
    for reference in dict.fromkeys(references):
        try:
            with with_error_codes():
                job = _admit(context, reference, request)
            jobs[job.id] = job
        except SidebranchError as error:
            results.append((reference, error))
    heads = _heads_by_id(context, expected_heads, references, jobs)
    requests = {
        job_id: replace(request, expected_head=heads.get(job_id, request.expected_head))
        for job_id in dependencies_first(jobs)
    }
    outcomes = _merge_all(context, requests, is_batch=True) if jobs else {}
    if outcomes is None:
        return None
    return results + [(job_id, outcomes[job_id]) for job_id in requests]


def merge_ready(context: Context, request: MergeRequest) -> Results | None:
    """Merge this repository's ready jobs, and those that wait only for them. See `merge_many`."""
    check_accept(context, request.accept)
    key = task_key([context.repository().common_dir, asdict(request)])
    task = latest_task(context.store, "merge", key)
    if task and (task.is_live or (task.is_awaited and not task.is_delivered)):
        job_ids = list(task.request["requests"])  # the caller asks again, for the same batch
    else:
        job_ids = ready_jobs(context)
    requests = dict.fromkeys(job_ids, request)
    outcomes = _merge_all(context, requests, is_batch=True, key=key) if job_ids else {}
    if outcomes is None:
        return None
    return [*((job_id, outcomes[job_id]) for job_id in job_ids), *rivals_left_out(context)]


def rivals_left_out(context: Context) -> Results:
    """Return a refusal for each ready job that `ready_jobs` leaves to someone's choice."""
    triage, results = Triage(context), Results()
    for job in _pending_here(context):
        if triage.has_rival(job) and triage.readiness(job.id).ready:
            cause = f"Job {job.label} is one of several attempts at a task, so it was left out."
            step = NextStep("Choose the best, and land that with {merge}.")
            results.append((job.id, SidebranchError("INVALID_ARGUMENT", cause, step)))
    return results


def ready_jobs(context: Context) -> list[str]:
    """Return the jobs that `merge_ready` would land, in that order."""
    triage, job_ids = Triage(context), [job.id for job in _pending_here(context)]
    triage.read(job_ids, read_work)
    return list(filter(triage.would_land, job_ids))


def _pending_here(context: Context) -> list[JobRecord]:
    return find_records(context, review="pending")[::-1]


def batch_id(results: Results | None) -> str | None:
    """Return the id by which all that has landed is undone."""
    ids = (each.operation_id for _, each in results or () if isinstance(each, Merged))
    return next((batch_of(each) for each in ids if each), None)


def merge_batch(
    context: Context,
    references: Sequence[str] | None,
    is_for_ready: bool,
    request: MergeRequest,
    expected_heads: Mapping[str, str],
) -> Queued:
    """Merge the given jobs or the ready ones, and return the result as callers see it."""
    if is_for_ready == bool(references) or (is_for_ready and expected_heads):
        message = "Give either job_ids, with any expected_heads, or ready=true."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if references:
        results = merge_many(context, references, request, expected_heads)
    else:
        results = merge_ready(context, request)
    if results is None:
        return Queued(results=[], pending=True, progress=latest_step(context, references))
    store, landed = context.store, []
    for job_id, result in results:
        name = store.get(job_id).name if store.has(readable(job_id)) else None
        landed.append(Landed.of(job_id, name, result))
    return Queued(results=landed, pending=False, operation_id=batch_id(results))


def _admit(context: Context, reference: str, request: MergeRequest) -> JobRecord:
    if len(request.message or "") > _MESSAGE_CHARS:
        message = f"message is over the limit of {_MESSAGE_CHARS} characters. Shorten it."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    job = context.job(reference, to_change=True)
    if job.review == "merged" and not request.dry_run:
        _revive_if_dropped(context, job)
    return job


def _revive_if_dropped(context: Context, job: JobRecord) -> None:
    """Make a job pending again whose merge the user has taken out, as with `git reset`."""
    from orchestrator.operations.undo import undo_operation, was_dropped

    operation = operation_log.lookup(context, job.last_operation_id or "")
    if operation and operation.merge and was_dropped(job, operation.merge):
        undo_operation(context, operation.id)


def _heads_by_id(
    context: Context,
    heads: Mapping[str, str],
    references: Sequence[str],
    jobs: Mapping[str, JobRecord],
) -> dict[str, str]:
    by_id = {}
    for reference, head in heads.items():
        try:
            job_id = context.job(reference, to_change=True).id
        except SidebranchError:
            job_id = reference
        if job_id not in jobs and reference not in references:
            message = f"expected_heads has {reference[:100]!r}, which job_ids lacks. Correct that."
            raise SidebranchError("INVALID_ARGUMENT", message)
        by_id[job_id] = head
    return by_id


def _into_stacks(jobs: list[JobRecord], request: MergeRequest) -> list[list[str]]:
    """Group the jobs that have the same target, included files and setup."""
    stacks: list[list[JobRecord]] = []

    def place(job: JobRecord) -> tuple[object, ...]:
        return job.common_dir, request.into or job.target, job.source, job.given_setup

    def must_follow(job: JobRecord, other: JobRecord) -> bool:
        are_rivals = bool(job.attempt_group) and job.attempt_group == other.attempt_group
        return request.strategy == "apply" or (are_rivals and request.discard_other_attempts)

    for job in jobs:
        chosen = None
        for stack in reversed(stacks):
            if len(stack) == MOST_STACKED or any(must_follow(job, each) for each in stack):
                break
            chosen = stack if place(stack[0]) == place(job) else chosen
            if any(other.id in job.after for other in stack):
                break
        if chosen is None:
            stacks.append(chosen := [])
        chosen.append(job)
    return [[job.id for job in stack] for stack in stacks]


def _merge_all(
    context: Context, requests: Requests, *, is_batch: bool, key: str = ""
) -> MergeResults | None:
    """Return each job's outcome, or None if a task is still at work on them."""
    given = {job_id: asdict(request) for job_id, request in requests.items()}
    task = latest_task(context.store, "merge", key := key or task_key(given))
    task_id = task.id if task and task.is_live else None
    if not task_id:
        outcomes = _undelivered(context, task) if task and not task.is_delivered else {}
        outcomes = {job_id: each for job_id, each in outcomes.items() if job_id in requests}
        batch = (batch_id(list(outcomes.items())) or new_operation_id()) if is_batch else None
        rest = [context.store.get(job_id) for job_id in requests if job_id not in outcomes]
        stacks = _into_stacks(rest, next(iter(requests.values())))
        while stacks and not task_id:
            try:
                with with_error_codes():
                    outcomes |= merge(
                        context, {each: requests[each] for each in stacks[0]}, None, batch
                    )
            except SidebranchError as error:
                outcomes |= dict.fromkeys(stacks[0], error)
            except ChecksNeeded as needed:
                jobs = [_as_read(context, needed.stack, each) for stack in stacks for each in stack]
                request = {
                    "requests": given,
                    "stacks": stacks,
                    "batch": batch,
                    "heads": {job.id: _pinned_head(job, requests[job.id]) for job in jobs},
                    "operations": {job.id: job.last_operation_id for job in jobs},
                    "done": _as_json(context, requests, outcomes),
                }
                task_id = start_task(context, "merge", key, [job.id for job in jobs], request)
            stacks = stacks[1:]
        if not task_id:
            return outcomes
    task = await_task(context, task_id)
    return None if task.is_live else _outcomes_of(context, task)


def _pinned_head(job: JobRecord, request: MergeRequest) -> str:
    """Return the commit that the job must still equal when it lands. A branch's name could move."""
    given = request.expected_head
    return (job.repository.resolve(given) or given) if given else job.lineage.head


def _as_read(context: Context, first: Stack, job_id: str) -> JobRecord:
    """Return the job as it is at the call, so that no later edit of it lands unseen."""
    if job_id in first.works:
        return first.works[job_id].job
    with suppress(SidebranchError):  # its merge reports that
        return present_state(context, job_id)
    return context.store.get(job_id)


def _outcomes_of(context: Context, task: Task) -> MergeResults:
    """Return what an ended task did, also if it was killed before it could say."""
    outcomes: MergeResults = {
        job_id: error_from_json(each["error"]) if "error" in each else Merged(**each["merged"])
        for job_id, each in (task.request["done"] | (task.result or {})).items()
    }
    if task.error:
        recover(context)  # which finishes a landing, or rolls it back
    for job_id in task.request["requests"].keys() - outcomes.keys():
        job = context.store.get(job_id)
        operation = operation_log.lookup(context, job.last_operation_id or "")
        is_new = job.last_operation_id != task.request["operations"][job_id]
        if is_new and operation and operation.merge and operation.entries[0].job_id == job_id:
            commit = operation.merge.commit
            outcomes[job_id] = Merged(
                job=job.public(), commit=commit, operation_id=operation.id, pending=False
            )
        else:
            outcomes[job_id] = error_from_json(task.error)
    return outcomes


def _undelivered(context: Context, task: Task) -> MergeResults:
    """Return the outcomes that still hold, of a task whose caller has not been told them.

    A landing is always told. A refusal is told only to a caller who was asked to call again.
    """
    update_task(context.store, task.id, is_delivered=True)
    outcomes, reported = {}, task.request["done"] | (task.result or {})
    for job_id, outcome in _outcomes_of(context, task).items():
        job = context.store.get(job_id)
        if isinstance(outcome, Merged) and outcome.operation_id:
            holds = (
                job.last_operation_id == outcome.operation_id and job.review == outcome.job.review
            )
        else:
            with suppress(SidebranchError):  # the next merge reports that
                job = present_state(context, job_id)
            state = _state(job, task.request["requests"][job_id]["into"])
            holds = task.is_awaited and reported.get(job_id, {}).get("state", state) == state
            holds &= getattr(outcome, "code", None) != "LOCAL_CHANGES"  # which is in no state
        if holds:
            outcomes[job_id] = outcome
    return outcomes


def _state(job: JobRecord, into: str | None) -> str:
    """Return a hash of all that a refusal of the job depends on."""
    tip = job.repository.exists and job.repository.resolve(f"refs/heads/{into or job.target}")
    return task_key(
        [len(job.runs), job.lineage.head, job.setup, job.check_commands, job.review, tip]
    )


def _as_json(context: Context, requests: Requests, outcomes: MergeResults) -> dict[str, Any]:
    def one(job_id: str, outcome: Merged | SidebranchError) -> dict[str, Any]:
        if isinstance(outcome, Merged) and outcome.operation_id:
            return {"merged": outcome.model_dump(mode="json")}
        state = _state(context.store.get(job_id), requests[job_id].into)
        if isinstance(outcome, Merged):  # a dry run
            return {"merged": outcome.model_dump(mode="json"), "state": state}
        return {"error": error_as_json(outcome), "state": state}

    return {job_id: one(job_id, outcome) for job_id, outcome in outcomes.items()}


def run_merges(events: TaskEvents) -> None:
    """Check and land the task's stacks in turn. A kill of one job takes only that job out."""
    from orchestrator.operations.merge_checks import MergeChecks

    context, order, outcomes = events.context, events.task.request, MergeResults()
    requests = {job_id: MergeRequest(**each) for job_id, each in order["requests"].items()}
    for stack in order["stacks"]:
        with MergeChecks(events, order["heads"], blames_target=bool(order["batch"])) as checks:
            while rest := {each: requests[each] for each in stack if each not in outcomes}:
                try:
                    with with_error_codes():
                        events.raise_if_stopped()
                        outcomes |= merge(context, rest, checks, order["batch"])
                except SidebranchError as error:
                    outcomes |= dict.fromkeys(rest, error)
                except Stopped:
                    if not events.task.stopping:
                        raise
                    for job_id in events.task.stopping:
                        cause = (
                            f"The merge of job {context.store.get(job_id).label} was called off."
                        )
                        step = NextStep("The job is as it was.")
                        outcomes[job_id] = SidebranchError("INTERRUPTED", cause, step)
                events.report(_as_json(context, requests, outcomes))
                events.release(*outcomes)
