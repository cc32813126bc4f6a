"""The SQLite files and their migrations. Standard library only, as the supervisor uses it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from orchestrator.jobs.home import Home
from sandbox.system.locks import locked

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
]


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def connect(home: Home) -> sqlite3.Connection:
    path = home.folder() / "sidebranch.db"
    if not path.exists():
        path.touch(0o600)  # SQLite gives its journal files the same mode
    connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA synchronous = NORMAL")
    if _version(connection) != len(MIGRATIONS):
        # Switching to WAL does not wait for other connections, so take turns.
        with locked(home.root):
            _migrate(connection)
    return connection


def _migrate(connection: sqlite3.Connection) -> None:
    version = _version(connection)
    if version > len(MIGRATIONS):
        raise sqlite3.DatabaseError("A newer sidebranch wrote this state; upgrade sidebranch")
    connection.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Hold the write lock, so that what is read stays true. An inner use joins the outer."""
    if connection.in_transaction:
        yield connection
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield connection


def _index_paths(home: Home) -> tuple[Path, Path]:
    return home.root / "search.db", home.folder("locks") / "search"


@contextmanager
def search_index(home: Home) -> Iterator[sqlite3.Connection]:
    """A file that holds only copies, so it may be empty at any time.

    It is no table of sidebranch.db, as an earlier release refuses to open that after a migration.
    """
    path, lock = _index_paths(home)
    with locked(lock):
        path.touch(0o600)
        with closing(sqlite3.connect(path)) as connection, connection:
            yield connection


def empty_search_index(home: Home) -> None:
    path, lock = _index_paths(home)
    with locked(lock), suppress(FileNotFoundError):
        os.truncate(path, 0)


def erase_deleted(connection: sqlite3.Connection) -> None:
    """Old versions of a record linger in free pages, the write-ahead log and the search index."""
    connection.execute("VACUUM")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    query = "SELECT CAST(file AS BLOB) FROM pragma_database_list WHERE name = 'main'"
    empty_search_index(Home(Path(os.fsdecode(connection.execute(query).fetchone()[0])).parent))
