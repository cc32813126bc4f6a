"""The moves that a job's `status` and `review` may make. Nothing else writes either."""

from datetime import datetime
from typing import TypeVar

from orchestrator.jobs.models import ReviewState, Status
from orchestrator.jobs.records import AdvisedProblem, JobRecord, RunRecord, now

_ENDINGS: tuple[Status, ...] = ("completed", "failed", "timeout", "killed", "interrupted")

STATUS_MOVES: dict[Status, set[Status]] = {
    "queued": {"running", *_ENDINGS},
    "running": {"queued", *_ENDINGS},  # queued, to wait for a usage limit
    **{ending: {"queued"} for ending in _ENDINGS},  # a follow-up
}

# None is the review of a job that is queued or running. The way back from a decision is an undo,
# or, to pending, an edit in a worktree that was kept.
REVIEW_MOVES: dict[ReviewState | None, set[ReviewState | None]] = {
    None: {"pending", "empty", "merged", "applied", "published"},
    "pending": {None, "merged", "applied", "published", "discarded"},
    "published": {None, "merged", "applied", "pending", "discarded"},
    "empty": {None, "pending", "discarded"},
    "merged": {None, "pending", "published"},
    "applied": {None, "pending", "published", "merged"},
    "discarded": {"pending", "published", "empty"},
}

State = TypeVar("State")


def _move(moves: dict[State, set[State]], old: State, new: State) -> State:
    assert new == old or new in moves[old], f"a job can't go from {old} to {new}"
    return new


def set_review(job: JobRecord, review: ReviewState | None) -> None:
    job.review = _move(REVIEW_MOVES, job.review, review)
    job.unseen &= review == "pending"  # whoever decides a job knows of it
    if review != "pending":
        job.was_decided = True
        job.forget("NOT_MERGED")


def start_running(job: JobRecord) -> None:
    job.status = _move(STATUS_MOVES, job.status, "running")
    job.resumes_at = None


def settle(job: JobRecord, review: ReviewState) -> None:
    """End the job with the status of its last run."""
    job.status = _move(STATUS_MOVES, job.status, job.run.status)
    set_review(job, review)
    job.run.finished_at = job.touched_at = now()
    job.supervisor_pid, job.resumes_at, job.unseen = None, None, True


def queue_again(job: JobRecord) -> None:
    job.status = _move(STATUS_MOVES, job.status, "queued")
    set_review(job, None)
    job.stop_signal, job.touched_at, job.was_decided = None, now(), False


def wait_for_limit(job: JobRecord, until: datetime) -> None:
    job.status, job.resumes_at = _move(STATUS_MOVES, job.status, "queued"), until


def begin_run(run: RunRecord) -> None:
    run.status, run.started_at = "running", run.started_at or now()


def end_run(run: RunRecord, status: Status, error: AdvisedProblem | None = None) -> None:
    """Set the run's outcome. A failure to save its work may replace that, until the job settles."""
    run.status, run.error = status, error
