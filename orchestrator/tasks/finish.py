"""Storing a job's progress and its end."""

from orchestrator.agents.text import clip
from orchestrator.checkouts.session import INTERRUPTED, killed
from orchestrator.errors import NextStep
from orchestrator.jobs import states
from orchestrator.jobs.check_runs import find_run, save_run
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult, ReviewState
from orchestrator.jobs.records import CheckoutSpec, JobRecord, problem
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.spending import record_spending
from orchestrator.jobs.store import Store
from orchestrator.reports import announce
from orchestrator.runs.execute import recording_failure, save_what_is_left
from orchestrator.runs.inbox import Inbox
from orchestrator.runs.run_context import JobEvents, RunContext
from orchestrator.runs.settle import decide_review
from orchestrator.tasks import queue
from orchestrator.tasks.landing import landing_if_due
from orchestrator.wording import name_some

_PLACES = ("common_dir", "source", "worktree", "worktree_root")


class Recorder(JobEvents):
    def __init__(self, context: Context) -> None:
        self.context = context

    def find_checks(self, spec: CheckoutSpec, key: str) -> list[CheckResult]:
        return find_run(self.context.store, spec.repository, key)

    def save_checks(self, job: JobRecord, key: str, results: list[CheckResult]) -> None:
        save_run(self.context.store.database, [job], key, results)

    def checkpoint(self, job: JobRecord) -> None:
        """Store the runner's copy, with the little that others may write while a job runs."""
        store = self.context.store
        with store.transaction():
            stored = store.get(job.id)
            job.stop_signal, job.outside_reviews = stored.stop_signal, stored.outside_reviews
            # A caller may have found that the repository has moved.
            for field in _PLACES if stored.common_dir != job.common_dir else ():
                setattr(job, field, getattr(stored, field))
            for warning in stored.warnings:
                if warning.code == "DEPENDENCY_CHANGED":
                    job.warn(warning)
            store.save(job)
            record_spending(store, job)


def finish(context: Context, run_context: RunContext) -> None:
    job = run_context.job
    review: ReviewState = "pending"
    with recording_failure(run_context):
        _close_inbox(run_context)
        review = decide_review(run_context)
    states.settle(job, review)
    with landing_if_due(context, job):
        run_context.checkpoint()
        _deliver_verdict(context.store, job)
        queue.leave(context.store.database, context.home, job.id)
    queue.wake_waiting(context.store.database, context.home)
    announce(context, job)


def _close_inbox(run_context: RunContext) -> None:
    job, inbox = run_context.job, Inbox(run_context.files)
    inbox.close()
    if waiting := inbox.waiting(job):
        texts = name_some(repr(clip(inbox.read(name).text, 100)) for name in waiting)
        cause = f"The job ended before its agent got {texts}."
        step = NextStep("That is kept, and goes ahead of the prompt of your next {follow_up}.")
        job.warn(problem("MESSAGE_WAITING", cause, step))


def finish_interrupted(context: Context, job: JobRecord) -> None:
    """Settle a job whose processes died. Hold its lock."""
    # No command runs here, and a config that has since gone bad must not stand in the way.
    run_context = RunContext(job, context.home, Settings(), Recorder(context))
    stop = killed(job.stop_signal) if job.stop_signal else INTERRUPTED
    states.end_run(job.run, stop.status, stop.error)
    save_what_is_left(run_context)
    finish(context, run_context)


def _deliver_verdict(store: Store, job: JobRecord) -> None:
    """Give the job that this one reviewed its verdict, with what it cost."""
    if job.reviews and store.has(job.reviews.job_id):
        texts = {"summary": None, "answer": None, "stderr_tail": "", "cli_error": "", "error": None}
        runs = [run.model_copy(update=texts) for run in job.runs]
        with store.edit(job.reviews.job_id) as other:
            if other.review != "discarded":  # it may have been purged, and must keep no text
                other.outside_reviews = other.outside_reviews | {job.id: runs}
