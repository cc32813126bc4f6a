"""The task of a job: run it until it settles."""

import socket
import threading
import traceback
from datetime import datetime
from pathlib import Path

from orchestrator.checkouts.downloads import evict_downloads, is_eviction_due
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import Stop, killed
from orchestrator.errors import NextStep
from orchestrator.jobs import states
from orchestrator.jobs.commands import take_present_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.database import keep_reserve
from orchestrator.jobs.records import JobRecord, now, problem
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
from orchestrator.tasks.usage_limit import wait_for_reset, wait_with_others
from sandbox.system.deletion import disk_usage
from sandbox.system.paths import is_disk_full
from sandbox.system.process import take_lowest_priority

_REFILL_AFTER_SECONDS = 1  # by then the agent mostly waits for its model


class _LocalEvents(TaskEvents, Recorder):
    job: JobRecord
    refill: threading.Timer | None = None
    _full: Stop | None = None
    _had_room_at: datetime | None = None
    _is_judged = False

    def requested_stop(self) -> Stop:
        return killed(self.context.store.get(self.task_id).stop_signal or "SIGTERM")

    def stop(self) -> Stop | None:
        return super().stop() or self.stop_for_full_disk()

    def stop_for_full_disk(self) -> Stop | None:
        """Return a stop if this job has filled the disk of the state or of its worktree."""
        job, disks = self.job, (self.context.home.root, self.job.worktree)
        if (folder := next(filter(is_disk_full, disks), None)) is None:
            self._had_room_at, self._is_judged = now(), False
        elif not (self._full or self._is_judged):
            self._is_judged = True
            size, filler = _largest_writer(self.context, job, folder, self._had_room_at)
            cause = f"The disk of {folder} is full. Job {filler.label} wrote the most to it"
            cause += f": {size / 1e6:.0f} MB."
            step = (
                f"`sidebranch discard --purge {filler.id}` frees that. `sidebranch doctor` shows"
                " what else can go. Then go on with {follow_up}."
            )
            if filler.id == job.id or not self._had_room_at:
                self._full = Stop("failed", problem("STORAGE_FAILED", cause, NextStep(step)))
            else:
                job.warn(problem("DISK_FULL", f"{cause} This job's writes may have failed."))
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


def _largest_writer(
    context: Context, own: JobRecord, folder: Path, since: datetime | None
) -> tuple[int, JobRecord]:
    """Return the most that a job wrote to this disk, and that job, of those that ran `since`."""

    def written(job: JobRecord) -> int:
        files, began = context.home.job_files(job.id), job.runs[job.last_requested_run].started_at
        places = filter(Path.exists, (job.worktree, files.environment, files.temporary))
        here = (each for each in places if each.stat().st_dev == folder.stat().st_dev)
        return sum(disk_usage(each, began.timestamp()) for each in here) if began else 0

    others = (
        job
        for job in context.store.find(only_open=True)
        if job.id != own.id and not (since and (job.run.finished_at or since) < since)
    )
    return max(((written(job), job) for job in (own, *others)), key=lambda each: each[0])


def run_job(context: Context, job_id: str, supervisor: socket.socket) -> bool:
    """Run the job, and return whether it has gone back to the queue."""
    if (job := context.store.get(job_id)).settled:
        return False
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
    if job.settled and job.confined and is_eviction_due(context.home):
        take_lowest_priority()
        evict_downloads(
            context.home, {each.common_dir for each in (job, *context.store.find(only_open=True))}
        )
    return not job.settled


def _run(context: Context, run_context: RunContext, events: _LocalEvents) -> None:
    job = run_context.job
    with recording_failure(run_context):
        run_context.settings = context.settings
        run_context.events.raise_if_stopped()
        if not job.has_begun:
            build_on_dependencies(context, job)
        if wait_with_others(context, run_context):
            return
        run_context.briefing = briefing(context, job)
        job.port = claim_ports(context.home, job.id)
        states.start_running(job)
        run_context.checkpoint()
        announce(context, job)
        execute(run_context)
        if not events.stop() and wait_for_reset(context, run_context):
            return
    if full := events.stop_for_full_disk():  # its command may have ended by itself, and any way
        states.end_run(job.run, full.status, full.error)
    finish(context, run_context)
    if is_held_back(job):  # a dependency may have got its follow-up since we looked
        recover_tasks(context)
        if not set(job.after).isdisjoint(context.store.unsettled_ids()):
            restart_if_released(context, job)
