"""Scheduling jobs and waking tasks. Standard library only, as the supervisor uses it.

An unsettled job is a task with the job's own id. Its row goes when it settles.
"""

import json
import os
import socket
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.jobs.database import transaction
from orchestrator.jobs.home import Home
from sandbox.system.locks import is_held

WAITS_AGAIN = 75  # a runner's exit status: its job is back in the queue
_UNTIL = "coalesce(json_extract(request, '$.until'), 0)"


class Handover(NamedTuple):
    """A task and its liveness lock, for a process that was started ahead of it."""

    task_id: str
    kind: str
    max_running: int
    lock: int

    def send(self, channel: socket.socket) -> None:
        message = f"{self.task_id} {self.kind} {self.max_running}"
        socket.send_fds(channel, [message.encode()], [self.lock])

    @classmethod
    def receive(cls, channel: socket.socket) -> "Handover | None":
        """Wait for one. Return None if the sender went away without a task for us."""
        message, descriptors, _, _ = socket.recv_fds(channel, 64, 1)
        if not message:
            return None
        os.set_inheritable(descriptors[0], False)
        task_id, kind, max_running = message.decode().split()
        return cls(task_id, kind, int(max_running), descriptors[0])


def join(database: sqlite3.Connection, job_id: str, after: Sequence[str], needs_slot: bool) -> None:
    database.execute(
        "INSERT INTO tasks (id, kind, job_ids, waits_for, needs_slot)"
        " VALUES (?1, 'job', ?1, ?2, ?3)",
        (job_id, json.dumps(after), needs_slot),
    )


def line_up(database: sqlite3.Connection, job_id: str, line: str) -> None:
    """Have the job wait for the others in this line, which are updated for the same target.

    Side by side, each would resolve its conflict only to conflict with the first that lands.
    """
    query = "SELECT id, waits_for FROM tasks WHERE kind = 'job' AND key = ?"
    others = dict(database.execute(query, (line,)).fetchall())
    is_awaited = any(job_id in json.loads(each) for each in others.values())  # so it is still first
    ahead = json.dumps([] if is_awaited else [*others])
    database.execute("UPDATE tasks SET key = ?, waits_for = ? WHERE id = ?", (line, ahead, job_id))


def give_up_slot(database: sqlite3.Connection, job_id: str, agent: str, until: float) -> None:
    """Have the job wait for this agent's usage limit. It keeps its place in the queue."""
    limit = json.dumps({"agent": agent, "until": until})
    query = "UPDATE tasks SET admitted = 0, request = ? WHERE id = ?"
    database.execute(query, (limit, job_id))
    [line] = database.execute("SELECT key FROM tasks WHERE id = ?", (job_id,)).fetchone()
    if line and line != (own_line := f"{line.split()[0]} {agent}"):  # other agents need not wait
        others = "SELECT json_group_array(value) FROM json_each(waits_for) WHERE value != ?"
        query = f"UPDATE tasks SET waits_for = ({others}) WHERE kind = 'job' AND key = ?"
        database.execute(query, (job_id, line))
        line_up(database, job_id, own_line)


def limit_of(database: sqlite3.Connection, agent: str) -> float | None:
    """Return the time until which jobs wait for this agent, if any does."""
    query = (
        f"SELECT max({_UNTIL}) FROM tasks WHERE kind = 'job' AND stopping = ''"
        f" AND json_extract(request, '$.agent') = ? AND {_UNTIL} > ?"
    )
    until: float | None = database.execute(query, (agent, time.time())).fetchone()[0]
    return until


def _live(database: sqlite3.Connection, home: Home, condition: str, *values: str) -> set[str]:
    """Return the jobs that are at work or landing. A cluster job lives with no process here."""
    query = (
        "SELECT id, job_ids, kind = 'job' AND NOT needs_slot FROM tasks"
        f" WHERE kind IN ('job', 'land') AND ended_at IS NULL AND {condition}"
    )
    rows = database.execute(query, values).fetchall()
    return {job for each, job, is_remote in rows if is_remote or is_held(home.liveness_lock(each))}


def take_turn(database: sqlite3.Connection, home: Home, job_id: str, max_running: int) -> bool:
    """Claim a slot for the job, and return whether it may start. It holds that until it ends."""
    if _must_wait(database, home, job_id, max_running):
        return False
    with transaction(database):
        query = (
            f"SELECT id, waits_for, needs_slot, admitted, stopping, {_UNTIL} FROM tasks"
            " WHERE kind = 'job' ORDER BY ticket"
        )
        rows = database.execute(query).fetchall()
        live = _live(database, home, "1")
        taken = sum(1 for each, _, slot, admitted, *_ in rows if slot and admitted and each in live)
        for each, waits_for, needs_slot, admitted, stopping, until in rows:
            ready = live.isdisjoint(json.loads(waits_for)) and until <= time.time()
            if each != job_id:
                taken += bool(each in live and ready and needs_slot and not admitted)
            elif stopping or (ready and (not needs_slot or taken < max_running)):
                database.execute(
                    "UPDATE tasks SET admitted = 1, waits_for = '[]' WHERE id = ?", (job_id,)
                )
                return True
            else:
                return False
    return True  # it is no longer queued, which its runner will see


def _must_wait(database: sqlite3.Connection, home: Home, job_id: str, max_running: int) -> bool:
    """Return True if the job surely can't start, at a cost that does not grow with the queue."""
    query = f"SELECT waits_for, {_UNTIL} FROM tasks WHERE id = ? AND needs_slot AND stopping = ''"
    if (row := database.execute(query, (job_id,)).fetchone()) is None:
        return False
    return (
        row[1] > time.time()
        or any(_live(database, home, "job_ids = ?", other) for other in json.loads(row[0]))
        or len(_live(database, home, "admitted AND needs_slot")) >= max_running
    )


def leave(database: sqlite3.Connection, home: Home, job_id: str) -> None:
    """Delete the job's row, lock and pipe. Call it in the transaction that settles the job."""
    database.execute("DELETE FROM tasks WHERE id = ?", (job_id,))
    home.liveness_lock(job_id).unlink(missing_ok=True)
    home.doorbell(job_id).unlink(missing_ok=True)


def wake_waiting(database: sqlite3.Connection, home: Home) -> None:
    query = "SELECT id FROM tasks WHERE kind = 'job' AND NOT admitted"
    for (job_id,) in database.execute(query).fetchall():
        ring(home, job_id)


def ring(home: Home, task_id: str) -> None:
    with suppress(OSError):  # nobody listens yet, and they look before they wait
        descriptor = os.open(home.doorbell(task_id), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, b"!")
        finally:
            os.close(descriptor)


def open_doorbell(home: Home, task_id: str) -> int:
    with suppress(FileExistsError):
        os.mkfifo(home.doorbell(task_id), 0o600)
    return os.open(home.doorbell(task_id), os.O_RDWR | os.O_NONBLOCK)


def has_rung(doorbell: int) -> bool:
    try:
        return bool(os.read(doorbell, 1 << 16))
    except BlockingIOError:
        return False
