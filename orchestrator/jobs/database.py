"""The SQLite database and its migrations. Standard library only, as the supervisor uses it."""

import os
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.jobs.home import Home, private
from sandbox.system.locks import locked

_RESERVE_BYTES, _PIECE_BYTES = 4 << 20, 1 << 20  # with one piece free, `is_disk_full` still holds
_RESERVE_FILES, _PIECE_FILES = 256, 64

# `user_version` counts those that ran. Never edit a released one; add the next.
MIGRATIONS = [
    """
    CREATE TABLE jobs (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL,
        repository TEXT NOT NULL,
        tool TEXT NOT NULL,
        status TEXT NOT NULL,
        review TEXT,
        is_open INTEGER NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX jobs_by_name ON jobs (name);
    CREATE INDEX jobs_by_repository ON jobs (repository);
    CREATE INDEX jobs_by_tool ON jobs (tool);
    CREATE INDEX open_jobs ON jobs (is_open, repository);

    CREATE TABLE queue (
        ticket INTEGER PRIMARY KEY AUTOINCREMENT,
        job_id TEXT NOT NULL UNIQUE,
        waits_for TEXT NOT NULL,
        needs_slot INTEGER NOT NULL,
        admitted INTEGER NOT NULL DEFAULT 0,
        stopping INTEGER NOT NULL DEFAULT 0
    );

    CREATE TABLE spending (
        job_id TEXT NOT NULL,
        run INTEGER NOT NULL,
        day TEXT NOT NULL,
        agent TEXT NOT NULL,
        repository TEXT NOT NULL,
        cost_usd REAL,
        PRIMARY KEY (job_id, run)
    );
    CREATE INDEX spending_by_day ON spending (day);

    CREATE TABLE operations (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        repository TEXT NOT NULL,
        state TEXT NOT NULL,
        record TEXT NOT NULL
    );
    CREATE INDEX operations_by_repository ON operations (repository);
    CREATE INDEX operations_by_state ON operations (state);

    CREATE TABLE trust (repository TEXT PRIMARY KEY, commands TEXT NOT NULL);
    """,
    """
    -- A cache of closed jobs for the review page's search, which fills in the missing rows.
    CREATE TABLE search (
        id TEXT PRIMARY KEY,
        touched REAL NOT NULL,
        section TEXT NOT NULL,
        state TEXT NOT NULL,
        repository TEXT NOT NULL,
        agent TEXT NOT NULL,
        words TEXT NOT NULL
    );
    CREATE INDEX search_by_time ON search (touched);
    CREATE INDEX search_menus ON search (repository, agent);
    CREATE TRIGGER search_is_stale AFTER UPDATE ON jobs
    BEGIN DELETE FROM search WHERE id = old.id; END;

    -- `job_ids` and `stopping` hold job ids, with a space between them.
    CREATE TABLE tasks (
        ticket INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        key TEXT NOT NULL DEFAULT '',
        job_ids TEXT NOT NULL,
        stopping TEXT NOT NULL DEFAULT '',
        waits_for TEXT NOT NULL DEFAULT '[]',
        needs_slot INTEGER NOT NULL DEFAULT 0,
        admitted INTEGER NOT NULL DEFAULT 0,
        request TEXT NOT NULL DEFAULT '{}',
        result TEXT NOT NULL DEFAULT 'null',
        error TEXT NOT NULL DEFAULT 'null',
        ended_at REAL,
        is_awaited INTEGER NOT NULL DEFAULT 0,
        is_delivered INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX tasks_by_kind ON tasks (kind, key);
    CREATE INDEX tasks_by_end ON tasks (ended_at);
    INSERT INTO tasks (ticket, id, kind, job_ids, stopping, waits_for, needs_slot, admitted)
    SELECT ticket, job_id, 'job', job_id, iif(stopping, job_id, ''), waits_for, needs_slot, admitted
    FROM queue;
    DROP TABLE queue;

    CREATE TABLE check_runs (
        repository TEXT NOT NULL,
        key TEXT NOT NULL,
        job_ids TEXT NOT NULL,
        ended_at REAL NOT NULL,
        results TEXT NOT NULL,
        PRIMARY KEY (repository, key)
    );
    """,
]


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def keep_reserve(home: Home) -> None:
    """Set room aside, so that jobs can be settled and discarded once one has filled the disk."""
    if sys.platform == "linux" and shutil.disk_usage(home.root).free > 2 * _RESERVE_BYTES:
        with suppress(OSError), open(home.root / "reserve", "ab", opener=private) as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)
    if os.statvfs(home.root).f_favail > 2 * _RESERVE_FILES:
        with suppress(OSError):
            for number in range(len(os.listdir(home.folder("reserved"))), _RESERVE_FILES):
                (home.root / "reserved" / str(number)).touch(0o600)


def free_reserve(home: Home) -> None:
    """Give up a piece of the reserve if the disk is full. All at once, a job would take it too."""
    with suppress(OSError):
        if shutil.disk_usage(home.root).free < _PIECE_BYTES // 4:
            size = (path := home.root / "reserve").stat().st_size
            os.truncate(path, max(size - _PIECE_BYTES, 0))
        if os.statvfs(home.root).f_favail < _PIECE_FILES // 2:  # or has no limit, and no reserve
            for name in sorted(os.listdir(home.root / "reserved"), key=int)[-_PIECE_FILES:]:
                (home.root / "reserved" / name).unlink(missing_ok=True)


def connect(home: Home) -> sqlite3.Connection:
    free_reserve(home)
    path = home.folder() / "sidebranch.db"
    if not path.exists():
        path.touch(0o600)  # SQLite gives its journal files the same mode
    connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA synchronous = NORMAL")
    if _version(connection) != len(MIGRATIONS):
        # Switching to WAL does not wait for other connections, so take turns.
        with locked(home.root):
            _migrate(connection, home)
    return connection


def _migrate(connection: sqlite3.Connection, home: Home) -> None:
    version = _version(connection)
    if version > len(MIGRATIONS):
        raise sqlite3.DatabaseError("A newer sidebranch wrote this state; upgrade sidebranch")
    connection.execute("PRAGMA journal_mode = WAL")
    scripts = ";".join(MIGRATIONS[version:])
    with connection:
        connection.executescript(f"BEGIN; {scripts}; PRAGMA user_version = {len(MIGRATIONS)}")
        if version == 1:
            from orchestrator.jobs.upgrade import upgrade

            upgrade(connection, home)


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Hold the write lock, so that what is read stays true. An inner use joins the outer."""
    if connection.in_transaction:
        yield connection
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield connection


def erase_deleted(connection: sqlite3.Connection) -> None:
    """Erase old versions of rows, which linger in free pages and in the write-ahead log."""
    connection.execute("VACUUM")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
