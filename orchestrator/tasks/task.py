"""Background work: starting a task, waiting for it, and stopping it.

A task is a row and a lock, which its processes hold for as long as they live. It may outlast its
caller, and the same request from any process finds it again by its `key`.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import now
from orchestrator.jobs.store import Store, repository_key
from orchestrator.tasks import queue
from orchestrator.tasks.launcher import launcher_for
from sandbox.git.client import GitError
from sandbox.system.locks import is_held
from sandbox.system.process import end_marked

PATIENCE_SECONDS = 45.0  # clients give up on a call after 60
_KEPT_SECONDS = 24 * 3600
_POLL_SECONDS = 0.01
TaskKind = Literal["job", "land", "merge", "publish", "check", "command", "preview", "refill"]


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
    step = {"step": error.step and error.step.template, "step_job": error.step and error.step.job}
    return {"code": error.code, "message": error.cause, **step, **error.details}


def error_from_json(stored: Mapping[str, Any]) -> SidebranchError:
    fields = dict(stored)
    template, job = fields.pop("step"), fields.pop("step_job", None)
    return SidebranchError(step=template and NextStep(template, job), **fields)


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


def live_landings(store: Store) -> dict[str, str]:
    """Return the jobs that are landing by themselves, by the id of each one's task."""
    query = "SELECT id, job_ids FROM tasks WHERE kind = 'land' AND ended_at IS NULL"
    return dict(store.database.execute(query).fetchall())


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
    with ExitStack() as also:
        if landing := _select(context.store, "id = ? AND kind = 'land'", task_id):
            from orchestrator.tasks.landing import ending_landing

            also.enter_context(ending_landing(context, landing, error))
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
    from orchestrator.checkouts.session import TASK_VARIABLE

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
