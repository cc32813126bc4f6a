"""The section and the short labels of a job's row in the list."""

from typing import Literal, NamedTuple

from orchestrator.review.job_view import JobView
from orchestrator.review.standing import Tone

ListSection = Literal["decide", "new", "running", "done"]
SECTIONS: dict[ListSection, str] = {
    "decide": "Needs a decision",
    "new": "New, with nothing to merge",
    "running": "Running",
    "done": "Decided",
}


class Signal(NamedTuple):
    tone: Tone
    text: str


def section_of(view: JobView) -> ListSection:
    if not view.job.settled:
        return "running"
    if view.job.review == "pending":
        return "decide"
    return "new" if view.job.unseen else "done"


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def signals(view: JobView) -> list[Signal]:
    """Return the labels of a job: whether it is ready or why not, then what speaks for it."""
    job, judged = view.job, view.readiness
    if job.resumes_at:
        return [Signal("quiet", f"Goes on {job.resumes_at.astimezone():%a %H:%M}")]
    if not (view.is_read and job.settled):
        return []
    found = [Signal("good", "Ready")] * (judged.ready and not view.under_way)
    tone: Tone = "quiet" if not judged.needs_someone else "bad" if view.blockers else "busy"
    found += (Signal(tone, sentence(each)) for each in judged.reasons)
    if view.checks and all(each.passed for each in view.checks):
        found.append(Signal("good", "Checks passed"))
    if job.reviews and (given := job.run.verdict):
        what = "Approved" if given.decision == "approve" else "Requested changes to"
        found.append(Signal("quiet", f"{what} job {job.reviews.job_id}"))
    if view.is_undecided and job.verdict and job.verdict.decision == "approve":
        found.append(Signal("good", f"Approved by {job.verdict.agent}"))
    return found
