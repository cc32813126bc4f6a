"""The task of a job: run it until it settles."""

import socket
import threading
import traceback

from orchestrator.checkouts.downloads import evict_downloads, is_eviction_due
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import Stop, killed
from orchestrator.jobs import states
from orchestrator.jobs.commands import take_present_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.spending import spent_today
from orchestrator.reports import announce
from orchestrator.runs.execute import execute, recording_failure
from orchestrator.runs.run_context import RunContext
from orchestrator.tasks.dependencies import briefing, build_on_dependencies
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.finish import Recorder, finish
from orchestrator.tasks.refill import start_refill
from sandbox.system.process import take_lowest_priority

_REFILL_AFTER_SECONDS = 1  # by then the agent mostly waits for its model


class _LocalEvents(TaskEvents, Recorder):
    refill: threading.Timer | None = None

    def requested_stop(self) -> Stop:
        return killed(self.context.store.get(self.task_id).stop_signal or "SIGTERM")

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
    try:
        _run(context, RunContext(job, context.home, Settings(), events))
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


def _run(context: Context, run_context: RunContext) -> None:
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
    finish(context, run_context)
