"""The one word for where a job stands. The terminal and every screen of the page show this."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from orchestrator.jobs.models import Job

Tone = Literal["quiet", "busy", "good", "bad", "done"]
UnderWay = Literal["merge", "check", "command"]


class State(NamedTuple):
    """A job's state, as a `word` for the terminal and a `label` for the page."""

    word: str
    label: str
    tone: Tone


STATES = {
    state.word: state
    for state in (
        State("queued", "Queued", "busy"),
        State("running", "Running", "busy"),
        State("to review", "To review", "good"),
        State("checks failed", "Checks failed", "bad"),
        State("checks stale", "Checks stale", "busy"),
        State("checking", "Checking", "busy"),
        State("merging", "Merging", "busy"),
        State("failed", "Failed", "bad"),
        State("timeout", "Timed out", "bad"),
        State("killed", "Killed", "bad"),
        State("interrupted", "Interrupted", "bad"),
        State("no changes", "No changes", "quiet"),
        State("merged", "Merged", "done"),
        State("applied", "Applied", "done"),
        State("published", "Published", "done"),
        State("discarded", "Discarded", "quiet"),
    )
}


def state_of(job: Job, blockers: Collection[str] = (), under_way: UnderWay | None = None) -> State:
    """Return the state to show. Pass the blockers' codes and the task where they are known."""
    if job.status in ("queued", "running"):
        word = str(job.status)
    elif job.review in ("discarded", "merged", "applied"):
        word = job.review
    elif under_way in ("merge", "check"):
        word = "merging" if under_way == "merge" else "checking"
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
