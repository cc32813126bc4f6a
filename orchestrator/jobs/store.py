"""Reading and changing job records. Every change is made inside the write lock."""

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from graphlib import TopologicalSorter
from itertools import takewhile
from pathlib import Path
from typing import ClassVar

from orchestrator.errors import NextStep, SidebranchError, readable
from orchestrator.jobs.database import connect, free_reserve, transaction
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from sandbox.system.paths import sync

_TYPED_BYTES = 40  # a longer name would wrap a hint


def repository_key(common_dir: Path) -> str:
    """Return the value for a `repository` column."""
    return readable(str(common_dir))


def dependencies_first(jobs: Mapping[str, JobRecord]) -> list[str]:
    """Return the ids in the given order, but each after the jobs that it waits for."""
    ordered: dict[str, None] = {}

    def add(job_id: str) -> None:
        if job_id in jobs and job_id not in ordered:
            for other in jobs[job_id].after:  # there is no cycle
                add(other)
            ordered[job_id] = None

    for job_id in jobs:
        add(job_id)
    return list(ordered)


def _load(text: str) -> JobRecord:
    # The standard library's JSON, unlike pydantic's, carries file names that are not UTF-8.
    return JobRecord.model_validate(json.loads(text))


def _is_in_use(job: JobRecord) -> bool:
    return job.review in (None, "pending", "published") or job.has_branch or job.has_worktree


class _Connection:
    """A connection that closes when its thread ends, without waiting for the cycle collector."""

    _inherited: ClassVar[list[sqlite3.Connection]] = []

    def __init__(self, home: Home) -> None:
        self.database = connect(home)
        weakref.finalize(self, self._close, self.database, os.getpid()).atexit = False

    @classmethod
    def _close(cls, database: sqlite3.Connection, pid: int) -> None:
        # A fork ends the other threads, and one may have held the connection's mutex.
        database.close() if pid == os.getpid() else cls._inherited.append(database)


class Store:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._local = threading.local()

    @property
    def database(self) -> sqlite3.Connection:
        """The calling thread's connection, which is opened on first use."""
        if not hasattr(self._local, "connection"):
            self._local.connection = _Connection(self._home)
        connection: sqlite3.Connection = self._local.connection.database
        return connection

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Make several changes as one; waiters are woken afterwards."""
        free_reserve(self._home)
        with transaction(self.database) as database:
            yield database
        if not database.in_transaction:
            self._home.signal_change()

    def sync(self) -> None:
        """Make all that was committed outlast a power cut. SQLite holds no lock on this file."""
        sync([self._home.root / "sidebranch.db-wal"])

    def all_below(self, job: JobRecord) -> list[str]:
        """Return the jobs that `job` builds on, directly or not, the lowest first."""
        graph, rest = {job.id: job.builds_on}, list(job.builds_on)
        while rest:
            if (job_id := rest.pop()) not in graph:
                graph[job_id] = self.get(job_id).builds_on
                rest += graph[job_id]
        return list(TopologicalSorter(graph).static_order())[:-1]

    def has(self, job_id: str) -> bool:
        return bool(self.database.execute("SELECT 1 FROM jobs WHERE id = ?", (job_id,)).fetchone())

    def get(self, job_id: str) -> JobRecord:
        row = self.database.execute("SELECT record FROM jobs WHERE id = ?", (job_id,)).fetchone()
        if row is None:
            raise _not_found(job_id)
        return _load(row[0])

    @contextmanager
    def edit(self, job_id: str) -> Iterator[JobRecord]:
        """Change the newest state of a record. It blocks all writers: run no git inside."""
        with self.transaction():
            job = self.get(job_id)
            yield job
            self.save(job)

    def save(self, job: JobRecord) -> None:
        """Write a new record, or one that was read in this transaction."""
        is_open = _is_in_use(job) or job.unseen
        repository = repository_key(job.common_dir)
        fixed = (job.id, job.name, job.origin.tool)
        record = json.dumps(job.model_dump(), default=str)
        with self.transaction() as database:
            database.execute(
                "INSERT INTO jobs (id, name, tool, repository, status, review, is_open, record)"
                " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (id) DO UPDATE"
                " SET repository = ?4, status = ?5, review = ?6, is_open = ?7, record = ?8",
                (*fixed, repository, job.status, job.review, is_open, record),
            )

    def find(
        self,
        *,
        common_dir: Path | None = None,
        only_open: bool = False,
        undecided: bool = False,
        or_unseen: bool = False,
        statuses: Collection[str] = (),
        reviews: Collection[str] = (),
        tools: Collection[str] = (),
        name: str | None = None,
        before: str | None = None,
        limit: int = -1,
    ) -> list[JobRecord]:
        """Return the matching jobs, newest first, from the one after `before`.

        An open job is unsettled, unseen, waits for a decision, or still has a branch or worktree.
        Asking for those costs the same however long the history is.
        """
        conditions = ["is_open = 1" if only_open else "1"]
        if undecided:
            unseen = "json_extract(record, '$.unseen')" if or_unseen else "0"
            conditions.append(f"(coalesce(review, 'pending') = 'pending' OR {unseen})")
        values: list[str] = []
        for column, wanted in (
            ("repository", [repository_key(common_dir)] if common_dir else []),
            ("status", statuses),
            ("review", reviews),
            ("tool", tools),
            ("name", [] if name is None else [name]),
        ):
            if wanted:
                conditions.append(f"{column} IN ({', '.join('?' * len(wanted))})")
                values += wanted
        if before:
            conditions.append("sequence < (SELECT sequence FROM jobs WHERE id = ?)")
            values.append(before)
        rows = self.database.execute(
            f"SELECT record FROM jobs {'INDEXED BY open_jobs' if only_open else ''}"
            f" WHERE {' AND '.join(conditions)} ORDER BY sequence DESC LIMIT ?",
            (*values, limit),
        )
        return [_load(text) for (text,) in rows]

    def rivals(self, job: JobRecord) -> list[JobRecord]:
        """Return the other attempts at the job's task, which were stored along with it."""
        if not job.attempt_group:
            return []
        rows = self.database.execute(
            "SELECT other.record FROM jobs AS own, jobs AS other WHERE own.id = ?1"
            " AND other.sequence BETWEEN own.sequence - 256 AND own.sequence + 256"
            " AND other.id != ?1 AND json_extract(other.record, '$.attempt_group') = ?2",
            (job.id, job.attempt_group),
        )
        return [_load(text) for (text,) in rows]

    def plan(self, first_id: str) -> list[JobRecord]:
        """Return the jobs of a plan, which were stored one after another."""
        query = "SELECT record FROM jobs WHERE sequence >= (SELECT sequence FROM jobs WHERE id = ?)"
        with closing(self.database.execute(f"{query} ORDER BY sequence", (first_id,))) as rows:
            return list(takewhile(lambda job: job.plan == first_id, (_load(r) for (r,) in rows)))

    def reference(self, job: JobRecord) -> str:
        """Return what to type for the job: its label, or its id if that is awkward or shared."""
        with suppress(SidebranchError):
            find = partial(self.resolve, job.label, near=job.common_dir)
            meant = {find(to_change=True).id, find(to_change=False).id}
            is_typable = job.label.isprintable() and len(job.label.encode()) <= _TYPED_BYTES
            if meant == {job.id} and is_typable and not job.label.startswith("-"):
                return job.label
        return job.id

    def mark_seen(self, jobs: Iterable[JobRecord]) -> None:
        """Record that a caller has these outcomes, unless a job has run again since."""
        for job in jobs:
            if job.unseen:
                with self.edit(job.id) as stored:
                    stored.unseen &= len(stored.runs) != len(job.runs)

    def unsettled_ids(self) -> list[str]:
        """Return the jobs that are queued, running, or landing by themselves."""
        rows = self.database.execute(
            "SELECT DISTINCT job_ids FROM tasks WHERE kind IN ('job', 'land') AND ended_at IS NULL"
            " ORDER BY ticket"
        )
        return [job_id for (job_id,) in rows]

    def tasks_of(self, job_id: str) -> list[str]:
        """Return the kinds of the merges, checks and commands that run for a settled job."""
        rows = self.database.execute(
            "SELECT iif(kind = 'land', 'merge', kind) FROM tasks WHERE ended_at IS NULL"
            " AND instr(job_ids, ?) AND kind IN ('land', 'merge', 'publish', 'check', 'command')",
            (job_id,),
        )
        return [kind for (kind,) in rows]

    def resolve(
        self, reference: str, *, to_change: bool, by_prefix: bool = False, near: Path | None = None
    ) -> JobRecord:
        """Find a job by id or name. A name means the newest, or to change it, the only open one."""
        reference = readable(reference)
        if self.has(reference):
            return self.get(reference)
        named = partial(self.find, name=reference)
        if near and named(common_dir=near, limit=1):
            named = partial(named, common_dir=near)
        matches = named(limit=1)
        if matches and to_change:
            matches = list(filter(_is_in_use, named(only_open=True))) or named(limit=5)
        if not matches and by_prefix and reference:
            rows = self.database.execute(
                "SELECT record FROM jobs WHERE id > ?1 AND id < ?1 || 'g'"
                " AND substr(id, 1, length(?1)) = ?1 LIMIT 5",
                (reference,),
            )
            matches = [_load(text) for (text,) in rows]
        if not matches:
            raise _not_found(reference)
        if len(matches) > 1:
            ids = [job.id for job in matches]
            message = f"{reference!r} names several jobs: {', '.join(ids)}. Give the id."
            raise SidebranchError("INVALID_ARGUMENT", message, job_ids=ids)
        return matches[0]


def _not_found(reference: str) -> SidebranchError:
    cause = f"No job has the id or name {reference[:100]!r}."
    return SidebranchError("JOB_NOT_FOUND", cause, NextStep("{list} shows them."))
