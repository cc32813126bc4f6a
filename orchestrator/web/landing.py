"""Merging, publishing and undoing, for one job or a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple, get_args

from pydantic import Field, model_validator

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.models import Strategy
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import AcceptCode, MergeRequest
from orchestrator.jobs.store import dependencies_first
from orchestrator.operations.merge_call import merge_many
from orchestrator.review.inspection import present_view
from orchestrator.review.job_view import JobView, under_way
from orchestrator.review.results import AFTER_A_MERGE, Merged
from orchestrator.web.outcomes import Notice, Outcomes
from orchestrator.web.page_call import ActionResult, Arguments, Html, PageRequest, Typed, say
from orchestrator.web.seen import Version, VersionedRequest, begin, require_unchanged
from orchestrator.wording import name_some, plural

_BATCH = Field(min_length=1, max_length=256)


class Overrides(Arguments):
    skip_checks: bool = False
    accept: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _gather_accepted(cls, fields: object) -> object:
        """Turn the checkboxes that are named for a code into `accept`."""
        if not isinstance(fields, dict):
            return fields  # which the model then refuses
        ticked = [code for code in get_args(AcceptCode) if fields.get(code)]
        return {"accept": ticked} | {key: fields[key] for key in fields if key not in ticked}


class MergeOptions(Overrides):
    strategy: Strategy = "squash"
    allow_incomplete: bool = False
    with_rivals: Annotated[bool, Field(exclude=True)] = False


def rivals_landing(call: PageRequest, jobs: Sequence[JobRecord]) -> list[list[JobRecord]]:
    """Return each set of attempts at one task of which several would have landed with `jobs`."""
    chosen = {job.id for job in jobs}

    def lands(job: JobRecord) -> bool:
        is_landing = under_way(call.context, job.id) == "merge" or call.slow.running_for([job.id])
        return job.id in chosen or job.review in ("merged", "applied") or bool(is_landing)

    one_of_each = {job.attempt_group: job for job in jobs}.values()
    groups = ([job, *filter(lands, call.context.store.rivals(job))] for job in one_of_each)
    return [sorted(group, key=lambda job: job.created_at) for group in groups if len(group) > 1]


def _refuse_rivals(call: PageRequest, jobs: Sequence[JobRecord], wanted: MergeOptions) -> None:
    if not wanted.with_rivals and (groups := rivals_landing(call, jobs)):
        cause = f"{name_some(job.name for job in groups[0])} are attempts at one task."
        step = "Open this dialog again to let more than one land."
        raise SidebranchError("INVALID_ARGUMENT", f"{cause} {step}")


def _landed(call: PageRequest, merged: Merged) -> Notice:
    warnings = [each for each in merged.job.warnings if each.code in AFTER_A_MERGE]
    if merged.commit:
        target = call.recorded(merged.job.id).target
        return Notice("Merged", f"into {target} as {merged.commit[:8]}.", "good", warnings)
    return Notice("Applied", "as uncommitted edits in your checkout.", "good", warnings)


class MergeForm(MergeOptions, VersionedRequest):
    into: Typed = None
    message: Typed = None
    keep: bool = False
    discard_other_attempts: bool = False


def merge(call: PageRequest) -> ActionResult:
    wanted = call.arguments(MergeForm)
    job = begin(call, "merge", wanted).job
    _refuse_rivals(call, [job], wanted)
    options = wanted.model_dump(exclude={"version"})
    options["expected_head"] = job.lineage.head

    def work() -> Notice:
        while (merged := call.service.merge_job(job.id, **options)).pending:
            pass
        return _landed(call, merged)

    return call.see_to_the_end(f"Merge of {job.name}", work)


def in_landing_order(jobs: Iterable[JobRecord]) -> list[JobRecord]:
    by_id = {job.id: job for job in sorted(jobs, key=lambda job: job.created_at)}
    return [by_id[each] for each in dependencies_first(by_id)]


class Selection(Arguments):
    jobs: Annotated[list[str], _BATCH]


class BatchEntry(NamedTuple):
    """A job, with its blockers and conflicts within its batch."""

    view: JobView
    blockers: list[SidebranchError]
    clashes: list[str]


def batch_dialog(call: PageRequest) -> ActionResult:
    """Draw the question before a batch: its jobs in order, and what stands in their way."""
    jobs = in_landing_order(map(call.context.store.get, call.arguments(Selection).jobs))
    views = [
        view if view.is_read else present_view(call.context, view.job.id)
        for view in replace(call, look="when due").views(jobs)
    ]
    entries: dict[str, BatchEntry] = {}
    for view in (each for each in views if "merge" in each.actions):
        # Waiting for jobs that land ahead of it is no obstacle.
        blockers = [
            each
            for each in view.blockers
            if each.code != "DEPENDENCY_UNMERGED"
            or not all(i in entries or call.slow.running_for([i]) for i in each.details["job_ids"])
        ]
        clashes = [other.name for other, _ in view.clashes if other.id in entries]
        entries[view.job.id] = BatchEntry(view, blockers, clashes)
    values = {
        "entries": list(entries.values()),
        "left_out": [view for view in views if view.job.id not in entries],
        "rivals": rivals_landing(call, [each.view.job for each in entries.values()]),
    }
    return {"html": Html("batch.html", values)}


class Batch(MergeOptions):
    versions: Annotated[dict[str, Version], _BATCH]


def merge_batch(call: PageRequest) -> ActionResult:
    """Queue a batch. The screens report its progress and its end."""
    wanted, store = call.arguments(Batch), call.context.store
    jobs = in_landing_order(map(store.get, wanted.versions))
    _refuse_rivals(call, jobs, wanted)
    request = MergeRequest(**wanted.model_dump(exclude={"versions"}))
    below = call.slow.running_for([each for job in jobs for each in job.builds_on])

    def work() -> Outcomes:
        for earlier_batch in below:
            earlier_batch.wait()
        context = call.service.context(to_change=True)
        heads, outcomes = dict[str, str](), Outcomes()
        for job in jobs:
            try:
                with with_error_codes():
                    view = require_unchanged(context, job.id, "merge", wanted.versions[job.id])
                heads[job.id] = view.job.lineage.head
            except SidebranchError as refusal:
                outcomes[job.id] = refusal
        while (results := merge_many(context, list(heads), request, heads)) is None:
            pass
        for job_id, result in results:
            outcomes[job_id] = _landed(call, result) if isinstance(result, Merged) else result
        return outcomes

    title = f"Merge of {jobs[0].name if len(jobs) == 1 else plural(len(jobs), 'job')}"
    call.slow.start(title, [job.id for job in jobs], work, wait=False)
    return say()


class Publish(Overrides, VersionedRequest):
    title: Typed = None
    remote: Typed = None
    branch: Typed = None
    squash: bool = False
    draft: bool = False


def publish(call: PageRequest) -> ActionResult:
    wanted = call.arguments(Publish)
    job = begin(call, "publish", wanted).job

    def work() -> Notice:
        pushed = call.service.publish_job(job.id, **wanted.model_dump(exclude={"version"}))
        text = f"to {pushed.remote}/{pushed.branch} as {pushed.commit[:8]}."
        words = "Its pull request:" if pushed.job.pr_url else "Open the pull request at:"
        url = pushed.job.pr_url or pushed.url
        return Notice("Pushed", text, "good", pushed.warnings, (words, url) if url else None)

    return call.see_to_the_end(f"Publishing {job.name}", work)


def undo(call: PageRequest) -> ActionResult:
    """Undo the operation that decided this job, with every other job of it."""
    operation = begin(call, "undo").undoable
    assert operation
    undone = call.service.undo_operation(operation.id)
    back = f"{name_some((job.name for job in undone.jobs), 10)} came back."
    return say(Notice("Undone.", back, warnings=undone.warnings))
