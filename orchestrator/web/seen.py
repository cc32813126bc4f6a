"""Refusing an action if the job has changed since the person saw it."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import DamagedJob
from orchestrator.review.inspection import as_shown, read_work
from orchestrator.review.job_view import Action, JobView
from orchestrator.web.page_call import Arguments, PageRequest

Version = Annotated[str, Field(pattern="^[0-9a-f]{12}-[0-9a-f]{12}$")]
_DECISIONS = ("merge", "publish", "discard")  # these depend on the files that the person saw


class VersionedRequest(Arguments):
    version: Version


def begin(call: PageRequest, action: Action, wanted: VersionedRequest | None = None) -> JobView:
    """Return the view of the request's job, if that is still the version which it names."""
    version = (wanted or call.arguments(VersionedRequest)).version
    return require_unchanged(call.context, call.job().id, action, version)


def require_unchanged(context: Context, job_id: str, action: Action, version: str) -> JobView:
    """Return the job's present view, or raise if it has changed since `version`."""
    view, (stage, content) = JobView.of_record(context, context.job(job_id)), version.split("-")
    if view.job.settled:
        try:
            work = read_work(context, job_id)
            view = replace(JobView.of_record(context, work.job), shown=as_shown(work).lineage)
        except DamagedJob:
            if action != "discard":
                raise
            view = replace(view, is_damaged=True)
    if action not in view.actions:
        raise job_changed_error(view, action)
    is_decision = action in _DECISIONS and view.is_undecided and not view.is_damaged
    if is_decision and content != view.content:
        message = "The job's files have changed since you saw them. Read the new diff first."
        raise SidebranchError("HEAD_MOVED", message)
    if stage != view.stage:
        raise job_changed_error(view, action)
    return view


def job_changed_error(view: JobView, action: Action) -> SidebranchError:
    """Return the JOB_CHANGED error that says why `action` no longer applies."""
    job = view.job
    if job.review in ("merged", "applied", "discarded"):
        fact = f"It was already {job.review}."
    elif not job.settled:
        fact = "It has had a follow-up since, and runs again."
    elif view.under_way and action != "call-off":
        fact = f"A {view.under_way} is under way. Wait for it, or call it off."
    elif action in ("kill", "call-off", "follow-up"):
        fact = "It had already finished."
    elif action == "undo":
        fact = "That was already undone."
    else:
        fact = f"It has changed since you saw it, and is now “{view.state.label}”."
    again = " Confirm again if you still want this." * (action in view.actions)
    return SidebranchError("JOB_CHANGED", fact + again)
