"""Merging several jobs. From the first stack that must be checked, a process of its own goes on."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from orchestrator.errors import SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations.merge.call import admit, is_latest, was_killed
from orchestrator.operations.merge.loop import ChecksNeeded, InCaller, Outcomes, merge
from orchestrator.operations.recovery import recover
from orchestrator.review.results import Merged
from orchestrator.review.stack import Requests
from orchestrator.tasks.background import Background, Outcome, as_outcome, result_of

_MOST_JOBS = 256
_MOST_STACKED = 64  # each takes open files, for its locks
Results = list[tuple[str, Merged | SidebranchError]]  # each with the job as the caller named it


def merge_many(
    context: Context,
    references: Sequence[str],
    request: MergeRequest,
    expected_heads: Mapping[str, str],
) -> Results | None:
    """In the order given, but each after its dependencies. None while the checks still run."""
    if len(references) > _MOST_JOBS:
        message = f"job_ids is over the limit of {_MOST_JOBS} jobs. Merge fewer at once."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    results: Results = []
    jobs, named = dict[str, JobRecord](), dict[str, str]()
    for reference in dict.fromkeys(references):
        try:
            with named_failures():
                job = admit(context, reference, request)
            jobs[job.id] = job
            named.setdefault(job.id, reference)
        except SidebranchError as error:
            results.append((reference, error))
    heads = _heads_by_id(context, expected_heads, references, jobs)
    requests = {
        job_id: replace(request, expected_head=heads.get(job_id, request.expected_head))
        for job_id in _dependencies_first(jobs)
    }
    outcomes = _outcomes(context, requests, jobs) if jobs else {}
    if outcomes is None:
        return None
    return results + [(named[job_id], outcomes[job_id]) for job_id in requests]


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


def _dependencies_first(jobs: Mapping[str, JobRecord]) -> list[str]:
    ordered: dict[str, None] = {}

    def add(job_id: str) -> None:
        if job_id in jobs and job_id not in ordered:
            for other in jobs[job_id].after:  # there is no cycle
                add(other)
            ordered[job_id] = None

    for job_id in jobs:
        add(job_id)
    return list(ordered)


def _into_stacks(jobs: list[JobRecord], request: MergeRequest) -> list[list[str]]:
    """Jobs share one if they have the same target and included files."""
    stacks: list[list[JobRecord]] = []

    def place(job: JobRecord) -> tuple[object, ...]:
        return job.common_dir, request.into or job.target, job.source

    def must_follow(job: JobRecord, other: JobRecord) -> bool:
        are_rivals = bool(job.attempt_group) and job.attempt_group == other.attempt_group
        return request.strategy == "apply" or (are_rivals and request.discard_other_attempts)

    for job in jobs:
        chosen = None
        for stack in reversed(stacks):
            if len(stack) == _MOST_STACKED or any(must_follow(job, each) for each in stack):
                break
            chosen = stack if place(stack[0]) == place(job) else chosen
            if any(other.id in job.after for other in stack):
                break
        if chosen is None:
            stacks.append(chosen := [])
        chosen.append(job)
    return [[job.id for job in stack] for stack in stacks]


def _outcomes(
    context: Context, requests: Requests, jobs: Mapping[str, JobRecord]
) -> Outcomes | None:
    described = {job_id: asdict(request) for job_id, request in requests.items()}
    work = Background.of_queue(context, described)
    if not work.is_running():
        outcomes = _still_true(work)
        rest = [jobs[job_id] for job_id in requests if job_id not in outcomes]
        stacks = _into_stacks(rest, next(iter(requests.values())))
        for number, stack in enumerate(stacks):
            try:
                with named_failures():
                    outcomes |= merge(context, {each: requests[each] for each in stack}, InCaller())
            except SidebranchError as error:
                outcomes |= dict.fromkeys(stack, error)
            except ChecksNeeded as needed:
                work.start(
                    "orchestrator.operations.merge.queue_process",
                    for_jobs=[job_id for each in stacks[number:] for job_id in each],
                    stacks=stacks[number:],
                    heads={
                        each: seen.job.lineage.head for each, seen in needed.stack.works.items()
                    },
                    done=as_json(context, outcomes),
                )
                break
        else:
            work.tell({})
            return outcomes
    if not work.ends_in_time():
        return None
    left = work.tell(work.outcome(also_told=True)) or {}
    recover(context)
    return {each: _from_json(left[each]) if each in left else was_killed(each) for each in requests}


def _still_true(work: Background) -> Outcomes:
    """What an earlier call's process left for a caller who had gone."""
    outcomes: Outcomes = {}
    for job_id, left in work.outcome().get("result", {}).items():
        job = work.context.store.get(job_id)
        if is_latest(job, left) or (work.is_awaited() and left["state"] == _state(job)):
            outcomes[job_id] = _from_json(left)
    return outcomes


def _state(job: JobRecord) -> list[object]:
    return [len(job.runs), job.lineage.head, job.commands_digest, job.last_operation_id]


def as_json(context: Context, outcomes: Outcomes) -> dict[str, Outcome]:
    def one(job: JobRecord, outcome: Merged | SidebranchError) -> Outcome:
        told = (
            as_outcome(outcome)
            if isinstance(outcome, SidebranchError)
            else {"result": outcome.model_dump(mode="json")}
        )
        return told | {"runs": len(job.runs), "state": _state(job)}

    return {job_id: one(context.store.get(job_id), each) for job_id, each in outcomes.items()}


def _from_json(outcome: Outcome) -> Merged | SidebranchError:
    try:
        return Merged.model_validate(result_of(outcome))
    except SidebranchError as error:
        return error
