"""The one word for where a job stands. The terminal and every screen of the page show this."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from orchestrator.jobs.models import Job

Tone = Literal["quiet", "busy", "good", "bad", "done"]
UnderWay = Literal["merge", "check", "command"]


class DisplayState(NamedTuple):
    """A job's state, as a `word` for the terminal and a `label` for the page."""

    word: str
    label: str
    tone: Tone


STATES = {
    state.word: state
    for state in (
        DisplayState("queued", "Queued", "busy"),
        DisplayState("at limit", "At a usage limit", "busy"),
        DisplayState("running", "Running", "busy"),
        DisplayState("to review", "To review", "good"),
        DisplayState("asks", "Asks a question", "bad"),
        DisplayState("held back", "Held back", "quiet"),
        DisplayState("checks failed", "Checks failed", "bad"),
        DisplayState("checks stale", "Checks stale", "busy"),
        DisplayState("checking", "Checking", "busy"),
        DisplayState("merging", "Merging", "busy"),
        DisplayState("failed", "Failed", "bad"),
        DisplayState("timeout", "Timed out", "bad"),
        DisplayState("killed", "Killed", "bad"),
        DisplayState("interrupted", "Interrupted", "bad"),
        DisplayState("no changes", "No changes", "quiet"),
        DisplayState("merged", "Merged", "done"),
        DisplayState("applied", "Applied", "done"),
        DisplayState("published", "Published", "done"),
        DisplayState("discarded", "Discarded", "quiet"),
    )
}


def state_of(
    job: Job, blockers: Collection[str] = (), under_way: UnderWay | None = None
) -> DisplayState:
    """Return the state to show. Pass the blockers' codes and the task where they are known."""
    if job.status in ("queued", "running"):
        word = "at limit" if job.resumes_at else str(job.status)
    elif job.review in ("discarded", "merged", "applied"):
        word = job.review
    elif under_way in ("merge", "check"):
        word = "merging" if under_way == "merge" else "checking"
    elif job.question:
        word = "asks"
    elif job.error and job.error.code == "DEPENDENCY_FAILED":
        word = "held back"
    elif job.review == "published":
        word = job.review
    elif job.status != "completed":
        word = job.status
    elif job.checks_passed is False or "CHECKS_FAILED" in blockers:
        word = "checks failed"
    elif any(each.code == "CHECKS_STALE" for each in job.warnings):
        word = "checks stale"
    else:
        word = "no changes" if job.review == "empty" else "to review"
    return STATES[word]
