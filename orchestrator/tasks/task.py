"""Background work: starting a task, waiting for it, and stopping it.

A task is a row and a lock, which its processes hold for as long as they live. It may outlast its
caller, and the same request from any process finds it again by its `key`.
"""

import hashlib
import json
import secrets
import select
import signal
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import (
    INTERRUPTED,
    TASK_VARIABLE,
    Events,
    Session,
    Stop,
    Stopped,
    job_variables,
    killed,
)
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.activity import append_activity
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import CheckoutSpec, JobRecord, now
from orchestrator.jobs.store import Store, repository_key
from orchestrator.tasks import queue
from orchestrator.tasks.launcher import launcher_for
from sandbox.git.client import GitError
from sandbox.system.locks import is_held
from sandbox.system.process import end_marked

PATIENCE_SECONDS = 45.0  # clients give up on a call after 60
_KEPT_SECONDS = 24 * 3600
_POLL_SECONDS = 0.01
TaskKind = Literal["job", "merge", "check", "command", "preview", "refill"]


class Task(NamedTuple):
    """A row of the table. It `is_awaited` if a caller was told to ask for `result` again."""

    id: str
    job_ids: list[str]
    stopping: list[str]
    request: Any
    result: Any
    error: Any
    ended_at: float | None
    is_awaited: bool
    is_delivered: bool

    @property
    def is_live(self) -> bool:
        return self.ended_at is None


def error_as_json(error: SidebranchError) -> dict[str, Any]:
    step = error.step and error.step.template
    return {"code": error.code, "message": error.cause, "step": step, **error.details}


def error_from_json(fields: Mapping[str, Any]) -> SidebranchError:
    return SidebranchError(**{**fields, "step": fields["step"] and NextStep(fields["step"])})


def task_key(request: object) -> str:
    return hashlib.sha256(json.dumps(request, default=str).encode()).hexdigest()[:16]


def _select(store: Store, condition: str, *values: str) -> Task | None:
    query = f"SELECT {', '.join(Task._fields)} FROM tasks WHERE {condition} ORDER BY ticket DESC"
    if not (row := store.database.execute(query, values).fetchone()):
        return None
    return Task._make(
        (row[0], row[1].split(), row[2].split(), *map(json.loads, row[3:6]), *row[6:])
    )


def get_task(store: Store, task_id: str) -> Task | None:
    return _select(store, "id = ?", task_id)


def latest_task(store: Store, kind: TaskKind, key: str) -> Task | None:
    return _select(store, "kind = ? AND key = ?", kind, key)


def update_task(store: Store, task_id: str, **columns: object) -> None:
    with store.transaction() as database:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        database.execute(
            f"UPDATE tasks SET {assignments} WHERE id = ?", (*columns.values(), task_id)
        )


def new_task_id() -> str:
    return f"task-{secrets.token_hex(6)}"


def add_task(
    store: Store, task_id: str, kind: TaskKind, key: str, job_ids: Sequence[str], request: object
) -> None:
    """Store a task whose lock is held, and forget those that ended over a day ago."""
    with store.transaction() as database:
        database.execute("DELETE FROM tasks WHERE ended_at < ?", (time.time() - _KEPT_SECONDS,))
        database.execute(
            "INSERT INTO tasks (id, kind, key, job_ids, request) VALUES (?, ?, ?, ?, ?)",
            (task_id, kind, key, " ".join(job_ids), json.dumps(request)),
        )
        for job_id in job_ids:
            with store.edit(job_id) as job:
                job.touched_at = now()


def start_task(
    context: Context, kind: TaskKind, key: str, job_ids: Sequence[str], request: object
) -> str:
    """Start a task under a supervisor, unless one with this key runs. Return its id."""
    with launcher_for(context.home).supervisor() as supervisor, ExitStack() as handover:
        with context.store.transaction():
            if (task := latest_task(context.store, kind, key)) and task.is_live:
                return task.id
            handover.enter_context(supervisor.taking(task_id := new_task_id(), kind))
            add_task(context.store, task_id, kind, key, job_ids, request)
        return task_id


def end_task(context: Context, task_id: str, error: SidebranchError | None) -> None:
    fields = json.dumps(error and error_as_json(error))
    update_task(context.store, task_id, ended_at=time.time(), error=fields)
    context.home.liveness_lock(task_id).unlink(missing_ok=True)
    context.home.doorbell(task_id).unlink(missing_ok=True)


def end_if_dead(context: Context, task_id: str) -> None:
    """End a task whose processes were killed, and all that they left running."""
    if is_held(context.home.liveness_lock(task_id)):
        return
    if (task := get_task(context.store, task_id)) and task.is_live:
        clear_after_crash(context.home, task_id)
        step = NextStep("Try again.")
        end_task(context, task_id, SidebranchError("INTERRUPTED", "The process was killed.", step))


def clear_after_crash(home: Home, task_id: str) -> None:
    from orchestrator.checkouts.pool import sweep_pools

    end_marked(TASK_VARIABLE, task_id)
    with suppress(GitError, OSError):  # the next lease tries again
        sweep_pools(home)


def await_task(context: Context, task_id: str, seconds: float | None = None) -> Task:
    """Return the task once it has ended, or after `seconds`: by default, what a client waits."""
    deadline = time.monotonic() + (PATIENCE_SECONDS if seconds is None else seconds)
    pause = _POLL_SECONDS
    while (task := get_task(context.store, task_id)) and task.is_live:
        if time.monotonic() > deadline:
            update_task(context.store, task_id, is_awaited=True)
            return task
        time.sleep(pause)
        pause = min(pause * 1.02, 0.2)
        end_if_dead(context, task_id)
    if task is None:
        raise SidebranchError("INTERRUPTED", "The job was purged.")
    update_task(context.store, task_id, is_delivered=True)
    return task


def request_stop(context: Context, job_id: str, *kinds: TaskKind) -> list[str]:
    """Ask the job's live tasks of these kinds to drop it, and return their ids."""
    with context.store.transaction() as database:
        rows = database.execute(
            "UPDATE tasks SET stopping = stopping || ' ' || ?1 WHERE ended_at IS NULL"
            " AND instr(job_ids, ?1) AND instr(?2, kind) RETURNING id",
            (job_id, " ".join(kinds)),
        ).fetchall()
    for (task_id,) in rows:
        queue.ring(context.home, task_id)
    return [task_id for (task_id,) in rows]


def cancel_refill(context: Context, common_dir: Path) -> str | None:
    """Ask the repository's refill to stop, and return its id if one runs."""
    task = latest_task(context.store, "refill", repository_key(common_dir))
    if not (task and task.is_live):
        return None
    update_task(context.store, task.id, stopping="all")
    queue.ring(context.home, task.id)
    return task.id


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
            with suppress(FileNotFoundError):  # the job was purged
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
