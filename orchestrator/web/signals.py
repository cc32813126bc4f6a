"""The section and the short labels of a job's row in the list."""

from typing import Literal, NamedTuple

from orchestrator.errors import SidebranchError
from orchestrator.review.job_view import JobView
from orchestrator.review.standing import Tone
from orchestrator.wording import plural

ListSection = Literal["decide", "new", "running", "done"]
SECTIONS: dict[ListSection, str] = {
    "decide": "Needs a decision",
    "new": "New, with nothing to merge",
    "running": "Running",
    "done": "Decided",
}
_HEADLINES = {
    "LOCAL_CHANGES": "Your own changes are in the way",
    "DEPENDS_ON_UNCOMMITTED": "Builds on your uncommitted work",
    "JOB_INCOMPLETE": "The job did not complete",
    "CHECKS_FAILED": "A check failed",
    "DEPENDENCY_UNMERGED": "Waits for another job to be merged",
    "LIKELY_SECRET": "Holds a likely secret",
    "SUBMODULE_CHANGED": "Has work in a submodule",
    "NOTHING_TO_MERGE": "Nothing to merge",
    "NOT_A_REPOSITORY": "Its repository is gone",
}
_SHOWN_ELSEWHERE = ("JOB_INCOMPLETE", "CHECKS_FAILED", "CHECKS_STALE", "CHANGES_REQUESTED")


class Signal(NamedTuple):
    tone: Tone
    text: str


def section_of(view: JobView) -> ListSection:
    if not view.job.settled:
        return "running"
    if view.job.review == "pending":
        return "decide"
    return "new" if view.job.unseen else "done"


def headline(view: JobView, blocker: SidebranchError) -> str:
    """Return a blocker in a few words."""
    if blocker.code == "MERGE_CONFLICT":
        return f"Conflicts with {view.target or 'your checkout'}"
    return _HEADLINES.get(
        blocker.code, "Can't be read" if view.is_damaged else "Can't be merged yet"
    )


def why_unchecked(view: JobView) -> str:
    """Return why a job's checks have no result for its present files."""
    has_run = view.job.checks_key
    return "It has changed since its checks ran" if has_run else "Its checks have not run"


def signals(view: JobView) -> list[Signal]:
    """Return the labels for a job's checks, verdict, blockers, conflicts and warnings."""
    job, found = view.job, []
    if not (view.is_read and job.settled):
        return []
    if failed := sum(not each.passed for each in view.checks):
        found.append(Signal("bad", f"{plural(failed, 'check')} failed"))
    elif view.checks:
        found.append(Signal("good", "Checks passed"))
    elif job.checks_are_stale:
        found.append(Signal("busy", why_unchecked(view)))
    if job.reviews and (given := job.run.verdict):
        what = "Approved" if given.decision == "approve" else "Requested changes to"
        found.append(Signal("quiet", f"{what} job {job.reviews.job_id}"))
    if not view.is_undecided:
        return found
    if verdict := job.verdict:
        is_approved = verdict.decision == "approve"
        what = "Approved" if is_approved else "Changes requested"
        found.append(Signal("good" if is_approved else "busy", f"{what} by {verdict.agent}"))
    blockers = (each for each in view.blockers if each.code not in _SHOWN_ELSEWHERE)
    found += dict.fromkeys(
        Signal("bad" if view.is_damaged else "busy", headline(view, each)) for each in blockers
    )
    # Attempts at one task are meant to exclude each other.
    names = [
        other.name
        for other, _ in view.clashes
        if not job.attempt_group or job.attempt_group != other.attempt_group
    ]
    if names:
        more = f" and {len(names) - 2} more" * (len(names) > 2)
        found.append(Signal("busy", f"Conflicts with {', '.join(names[:2])}{more}"))
    if warnings := sum(each.code not in _SHOWN_ELSEWHERE for each in job.current_warnings):
        found.append(Signal("busy", plural(warnings, "warning")))
    return found
