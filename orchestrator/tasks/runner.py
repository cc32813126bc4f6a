"""The process that does a job's work. It exists only while the job runs."""

import os
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import nullcontext
from pathlib import Path

from orchestrator.checkouts.caches import caches_of, using_caches
from orchestrator.checkouts.eviction import evict_when_due
from orchestrator.checkouts.ports import claim_ports
from orchestrator.jobs import states
from orchestrator.jobs.activity import append_activity
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.spending import spent_today
from orchestrator.jobs.verdict import take_present_commands
from orchestrator.reports import announce
from orchestrator.runs.execute import execute, recording_failure
from orchestrator.runs.run_context import INTERRUPTED, RunContext, Stop, killed
from orchestrator.tasks import queue
from orchestrator.tasks.dependencies import briefing, build_on_dependencies
from orchestrator.tasks.finish import Recorder, finish
from orchestrator.tasks.handover import Handover
from orchestrator.tasks.refill import start_refill
from sandbox.confinement.back_ends import probe
from sandbox.git.client import load_gitpython
from sandbox.system.process import adopt_orphans

_REFILL_AFTER_SECONDS = 3  # by then the agent mostly waits for its model


class _LocalEvents(Recorder):
    def __init__(self, context: Context, job: JobRecord, supervisor: socket.socket) -> None:
        super().__init__(context)
        self._job_id = job.id
        self._supervisor = supervisor
        self._doorbell = queue.open_doorbell(context.home, job.id)
        self._stop = self._requested_stop()
        self.descriptors = (self._doorbell, supervisor.fileno())
        for name in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(name, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        self._stop = self._stop or INTERRUPTED

    def _requested_stop(self) -> Stop | None:
        name = self.context.store.get(self._job_id).stop_signal
        return killed(name) if name else None

    def stop(self) -> Stop | None:
        if queue.has_rung(self._doorbell):
            self._stop = self._stop or self._requested_stop()
        if select.select([self._supervisor], [], [], 0)[0]:  # it never writes, so it has died
            self._interrupt()
        return self._stop

    def log(self, text: str) -> None:
        append_activity(self.context.home.job_files(self._job_id).activity, text)

    def take_present_commands(self, job: JobRecord) -> None:
        take_present_commands(self.context.store, job)

    def daily_budget_left(self) -> float | None:
        budget = self.context.settings.daily_budget_usd
        return None if budget is None else budget - spent_today(self.context.store)


def run_job(context: Context, job: JobRecord, supervisor: socket.socket) -> None:
    run_context = RunContext(job, context.home, Settings(), _LocalEvents(context, job, supervisor))
    with recording_failure(run_context):
        run_context.settings = context.settings
        run_context.raise_if_stopped()
        if not job.has_begun:
            build_on_dependencies(context, job)
        run_context.briefing = briefing(context, job)
        _begin(context, run_context)
        refill = threading.Timer(_REFILL_AFTER_SECONDS, start_refill, [run_context])
        refill.daemon = True
        refill.start()
        # Throughout, so that what setup leaves in the shared home is there for the agent.
        with using_caches(context.home, job) if job.confined else nullcontext():
            execute(run_context)
        refill.cancel()
    finish(context, run_context)
    start_refill(run_context)
    if job.confined:
        home = context.home
        evict_when_due(home, lambda: caches_of(home, [job, *context.store.find(only_open=True)]))


def _begin(context: Context, run_context: RunContext) -> None:
    job = run_context.job
    job.port = claim_ports(context.home, job.id)
    states.start_running(job)
    run_context.checkpoint()
    announce(context, job)


def _load_ahead() -> None:
    """What every job needs, done before it arrives."""
    load_gitpython()
    for model in (JobRecord, Settings):
        model.model_rebuild()


def main(home: Home, channel: socket.socket) -> None:
    adopt_orphans()
    context = Context.at(home)
    _load_ahead()
    if not select.select([channel], [], [], 0)[0]:  # there is time, and most jobs will ask
        probe()
    if handover := Handover.receive(channel):
        job = context.store.get(handover.job_id)
        try:
            if not job.settled:
                run_job(context, job, channel)
        except Exception:
            # Nobody reads our stderr. Whoever looks next finds the job interrupted.
            append_activity(home.job_files(job.id).activity, traceback.format_exc())
            raise


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
    os._exit(0)  # the interpreter's own clean-up takes longer than settling does
