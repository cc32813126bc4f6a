"""Whose turn it is. Every unsettled job has a row here; standard library only."""

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.jobs.database import transaction
from orchestrator.jobs.home import Home
from sandbox.system.locks import is_held


def join(database: sqlite3.Connection, job_id: str, after: Sequence[str], needs_slot: bool) -> None:
    database.execute(
        "INSERT INTO queue (job_id, waits_for, needs_slot) VALUES (?, ?, ?)",
        (job_id, json.dumps(after), needs_slot),
    )


def take_turn(database: sqlite3.Connection, home: Home, job_id: str, max_running: int) -> bool:
    """Whether the job may go now. It then holds a slot until it leaves or its processes die."""
    if _must_wait(database, home, job_id, max_running):
        return False
    with transaction(database):
        query = (
            "SELECT job_id, waits_for, needs_slot, admitted, stopping FROM queue ORDER BY ticket"
        )
        rows = database.execute(query).fetchall()
        # A cluster job needs no slot, and lives without any process here.
        live = {row[0] for row in rows if not row[2] or is_held(home.liveness_lock(row[0]))}
        taken = sum(1 for each, _, slot, admitted, _ in rows if slot and admitted and each in live)
        for each, waits_for, needs_slot, admitted, stopping in rows:
            ready = live.isdisjoint(json.loads(waits_for))
            if each != job_id:
                taken += bool(each in live and ready and needs_slot and not admitted)
            elif stopping or (ready and (not needs_slot or taken < max_running)):
                database.execute("UPDATE queue SET admitted = 1 WHERE job_id = ?", (job_id,))
                return True
            else:
                return False
    return True  # it is no longer queued, which its runner will see


def _must_wait(database: sqlite3.Connection, home: Home, job_id: str, max_running: int) -> bool:
    """The usual answer, at a cost that does not grow with the queue: every waiting job asks."""
    query = "SELECT waits_for FROM queue WHERE job_id = ? AND needs_slot AND NOT stopping"
    if (row := database.execute(query, (job_id,)).fetchone()) is None:
        return False

    def count_live(condition: str, *values: str) -> int:
        rows = database.execute(f"SELECT job_id, needs_slot FROM queue WHERE {condition}", values)
        return sum(not slot or is_held(home.liveness_lock(each)) for each, slot in rows.fetchall())

    return (
        any(count_live("job_id = ?", other) for other in json.loads(row[0]))
        or count_live("admitted AND needs_slot") >= max_running
    )


def leave(database: sqlite3.Connection, home: Home, job_id: str) -> None:
    """Call in the transaction that settles the job: a follow-up then starts with new files."""
    database.execute("DELETE FROM queue WHERE job_id = ?", (job_id,))
    home.liveness_lock(job_id).unlink(missing_ok=True)
    home.doorbell(job_id).unlink(missing_ok=True)


def wake_waiting(database: sqlite3.Connection, home: Home) -> None:
    for (job_id,) in database.execute("SELECT job_id FROM queue WHERE NOT admitted").fetchall():
        ring(home, job_id)


def ring(home: Home, job_id: str) -> None:
    with suppress(OSError):  # nobody listens yet, and they look before they wait
        descriptor = os.open(home.doorbell(job_id), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, b"!")
        finally:
            os.close(descriptor)


def open_doorbell(home: Home, job_id: str) -> int:
    with suppress(FileExistsError):
        os.mkfifo(home.doorbell(job_id), 0o600)
    return os.open(home.doorbell(job_id), os.O_RDWR | os.O_NONBLOCK)


def has_rung(doorbell: int) -> bool:
    try:
        return bool(os.read(doorbell, 1 << 16))
    except BlockingIOError:
        return False
