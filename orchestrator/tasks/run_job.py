"""The task of a job: run it until it settles."""

import socket
import threading
import traceback

from orchestrator.checkouts.downloads import evict_downloads, is_eviction_due
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import Stop, killed
from orchestrator.errors import NextStep
from orchestrator.jobs import states
from orchestrator.jobs.commands import take_present_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.database import keep_reserve
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.spending import spent_today
from orchestrator.reports import announce
from orchestrator.runs.execute import execute, recording_failure
from orchestrator.runs.run_context import RunContext
from orchestrator.tasks.dependencies import briefing, build_on_dependencies, is_held_back
from orchestrator.tasks.dependents import restart_if_released
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.finish import Recorder, finish
from orchestrator.tasks.recovery import recover_tasks
from orchestrator.tasks.refill import start_refill
from sandbox.system.deletion import disk_usage
from sandbox.system.paths import is_disk_full
from sandbox.system.process import take_lowest_priority

_REFILL_AFTER_SECONDS = 1  # by then the agent mostly waits for its model


class _LocalEvents(TaskEvents, Recorder):
    job: JobRecord
    refill: threading.Timer | None = None
    _full: Stop | None = None

    def requested_stop(self) -> Stop:
        return killed(self.context.store.get(self.task_id).stop_signal or "SIGTERM")

    def stop(self) -> Stop | None:
        return super().stop() or self.stop_for_full_disk()

    def stop_for_full_disk(self) -> Stop | None:
        """Return a stop if the disk of the state or of the worktree is full, or has been."""
        job = self.job
        for folder in filter(
            is_disk_full, () if self._full else (self.context.home.root, job.worktree)
        ):
            size = f"{job.worktree} holds {disk_usage(job.worktree) / 1e6:.0f} MB"
            cause = f"Job {job.id} was stopped, since the disk of {folder} is full. {size}."
            step = "Free some space and go on with {follow_up}, or `sidebranch discard --purge` it."
            self._full = Stop("failed", problem("STORAGE_FAILED", cause, NextStep(step)))
        return self._full

    def take_present_commands(self, job: JobRecord) -> None:
        take_present_commands(self.context.store, job)

    def daily_budget_left(self) -> float | None:
        budget = self.context.settings.daily_budget_usd
        return None if budget is None else budget - spent_today(self.context.store)

    def after_prepare(self, job: JobRecord) -> None:
        """Have the checkout for its checks, and the next job's, made while the agent works."""
        if self.refill is None:
            self.refill = threading.Timer(_REFILL_AFTER_SECONDS, start_refill, [self.context, job])
            self.refill.daemon = True
            self.refill.start()


def run_job(context: Context, job_id: str, supervisor: socket.socket) -> None:
    if (job := context.store.get(job_id)).settled:
        return
    events = _LocalEvents(context, job_id, supervisor)
    events.job = job
    keep_reserve(context.home)
    try:
        _run(context, RunContext(job, context.home, Settings(), events), events)
    except Exception:
        # Nobody reads our stderr. Whoever looks next finds the job interrupted.
        events.log(traceback.format_exc())
        raise
    if events.refill:
        events.refill.cancel()
        events.refill.join()
        start_refill(context, job)
    if job.confined and is_eviction_due(context.home):
        take_lowest_priority()
        evict_downloads(
            context.home, {each.common_dir for each in (job, *context.store.find(only_open=True))}
        )


def _run(context: Context, run_context: RunContext, events: _LocalEvents) -> None:
    job = run_context.job
    with recording_failure(run_context):
        run_context.settings = context.settings
        run_context.events.raise_if_stopped()
        if not job.has_begun:
            build_on_dependencies(context, job)
        run_context.briefing = briefing(context, job)
        job.port = claim_ports(context.home, job.id)
        states.start_running(job)
        run_context.checkpoint()
        announce(context, job)
        execute(run_context)
    if full := events.stop_for_full_disk():  # its command may have ended by itself, and any way
        states.end_run(job.run, full.status, full.error)
    finish(context, run_context)
    if is_held_back(job):  # a dependency may have got its follow-up since we looked
        recover_tasks(context)
        if not set(job.after).isdisjoint(context.store.unsettled_ids()):
            restart_if_released(context, job)
