"""A task, as its own process sees it."""

import json
import select
import signal
import socket
from contextlib import suppress

from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import (
    INTERRUPTED,
    Events,
    Session,
    Stop,
    Stopped,
    job_variables,
    killed,
)
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import append_activity
from orchestrator.jobs.records import CheckoutSpec, JobRecord
from orchestrator.tasks import queue
from orchestrator.tasks.task import Task, cancel_refill, get_task, update_task


class TaskEvents(Events):
    """A task, from inside its process. It stops when asked to, or when its supervisor dies."""

    def __init__(self, context: Context, task_id: str, supervisor: socket.socket | None) -> None:
        self.context, self.task_id, self._supervisor = context, task_id, supervisor
        self._doorbell = queue.open_doorbell(context.home, task_id)
        self.descriptors = (self._doorbell, *([supervisor.fileno()] if supervisor else []))
        self.task = self._read()
        self.is_interrupted = False
        self.log_file = self.task.job_ids and context.home.job_files(self.task.job_ids[0]).activity
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) if supervisor else ():
            signal.signal(number, lambda *_: setattr(self, "is_interrupted", True))

    def _read(self) -> Task:
        if not (task := get_task(self.context.store, self.task_id)):
            raise Stopped(INTERRUPTED)  # it was found dead meanwhile
        return task

    def stop(self) -> Stop | None:
        if queue.has_rung(self._doorbell):
            self.task = self._read()
        if self._supervisor and select.select([self._supervisor], [], [], 0)[0]:
            self.is_interrupted = True  # it never writes, so it has died
        return (
            self.requested_stop()
            if self.task.stopping
            else INTERRUPTED
            if self.is_interrupted
            else None
        )

    def requested_stop(self) -> Stop:
        return killed("SIGTERM")

    def log(self, text: str) -> None:
        if self.log_file:
            with suppress(OSError):  # the job was purged, or the disk is full
                append_activity(self.log_file, text)

    def before_setup(self, spec: CheckoutSpec) -> None:
        """Stop the refill, whose slow setup may hold the lock of a cache that this one needs."""
        if self.task.job_ids:
            cancel_refill(self.context, spec.common_dir)

    def report(self, result: object) -> None:
        """Store what the task has done so far, which a kill then can't take back."""
        update_task(self.context.store, self.task_id, result=json.dumps(result))

    def release(self, *job_ids: str) -> None:
        """Take these jobs out of the task, so that whoever stops one need not wait for the rest."""
        with self.context.store.transaction():
            task = self._read()
            rest = {
                name: " ".join(each for each in getattr(task, name) if each not in job_ids)
                for name in ("job_ids", "stopping")
            }
            update_task(self.context.store, self.task_id, **rest)
            self.task = self._read()

    def session(self, *jobs: JobRecord) -> Session:
        """Return a session for commands that run for these jobs, in the name of the last."""
        context, job = self.context, jobs[-1]
        variables = job_variables(job.id, job.lineage.base, claim_ports(context.home, job.id))
        seconds = max(each.run.timeout_seconds for each in jobs)
        return Session(context.home, context.settings, self, seconds, variables)
