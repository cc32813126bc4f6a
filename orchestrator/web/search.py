"""Finding jobs in the whole history, through a full-text index that catches up when it is asked.

Nothing that writes a job has to know of the index, so it also follows an earlier release.
"""

import math
import sqlite3
import time
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from orchestrator.errors import readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.database import empty_search_index, search_index
from orchestrator.review.job_view import JobView
from orchestrator.runs.inbox import Inbox
from orchestrator.web.signals import section_of, signals

_SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS jobs (
        number INTEGER PRIMARY KEY, id TEXT UNIQUE, stamp INTEGER,
        section TEXT, state TEXT, agent TEXT, repository TEXT, touched REAL
    );
    CREATE INDEX IF NOT EXISTS by_section ON jobs (section, touched);
    CREATE INDEX IF NOT EXISTS by_place ON jobs (repository, agent);
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, tokenize = 'trigram');
    CREATE TABLE IF NOT EXISTS caught_up (stamp TEXT);
"""
_SECONDS_UNASKED = 0.3  # to catch up, for a list that searches for nothing
_BYTES_OF_A_TEXT = 8 << 20


class Query(NamedTuple):
    """An empty field asks for any. `state` is a section or a state's word."""

    words: str = ""
    state: str = ""
    repository: str = ""
    agent: str = ""


class Found(NamedTuple):
    """The decided jobs come last, the latest decision first. The menus are of all jobs."""

    ids: list[str]
    has_more: bool
    repositories: list[str]
    agents: list[str]
    is_complete: bool


def search(context: Context, open_views: Sequence[JobView], query: Query, decided: int) -> Found:
    """`open_views` are those of all the open jobs, whose rows say more than their records."""
    try:
        return _search(context, open_views, query, decided)
    except sqlite3.DatabaseError:
        empty_search_index(context.home)  # if the fault was not the index's, it comes again
        return _search(context, open_views, query, decided)


def _search(context: Context, open_views: Sequence[JobView], query: Query, decided: int) -> Found:
    conditions, values = _conditions(query)
    with search_index(context.home) as index:
        index.executescript(_SCHEMA)
        seconds = math.inf if any(query) else _SECONDS_UNASKED
        is_complete = _catch_up(context, index, open_views, seconds)
        select = f"SELECT id FROM jobs WHERE {conditions} AND section"
        ids = index.execute(f"{select} IN ('decide', 'new', 'running')", values).fetchall()
        done = index.execute(
            f"{select} = 'done' ORDER BY touched DESC LIMIT ?", (*values, decided + 1)
        ).fetchall()
        places = index.execute("SELECT DISTINCT repository, agent FROM jobs").fetchall()
    return Found(
        ids=[job_id for (job_id,) in ids + done[:decided]],
        has_more=len(done) > decided,
        repositories=sorted({repository for repository, _ in places}),
        agents=sorted({agent for _, agent in places}),
        is_complete=is_complete,
    )


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", readable(text)).casefold().replace("\0", " ")
    return list(dict.fromkeys(plain.split()))


def _conditions(query: Query) -> tuple[str, list[str]]:
    given = {
        "? IN (section, state)": query.state,
        "repository = ?": query.repository,
        "agent = ?": query.agent,
    }
    pairs = [(condition, value) for condition, value in given.items() if value]
    words = _words(query.words)
    # In quotes, a word is text to the index too. That knows nothing of under three characters.
    if phrases := " ".join('"' + each.replace('"', '""') + '"' for each in words if each[2:]):
        pairs.append(("number IN (SELECT rowid FROM words WHERE words MATCH ?)", phrases))
    short = "instr((SELECT text FROM words WHERE rowid = number), ?)"
    pairs += [(short, each) for each in words if not each[2:]]
    return " AND ".join(["1", *(each for each, _ in pairs)]), [value for _, value in pairs]


def _catch_up(
    context: Context, index: sqlite3.Connection, open_views: Sequence[JobView], seconds: float
) -> bool:
    """Returns whether it has."""
    for view in open_views:
        messages = Inbox(context.home.job_files(view.job.id)).waiting(view.job)
        stamp = zlib.crc32(ascii((view.job, _row(view), messages)).encode())
        known = "SELECT 1 FROM jobs WHERE id = ? AND stamp = ?"
        if not index.execute(known, (view.job.id, stamp)).fetchone():
            _add(context, index, view, stamp)

    open_ids = {view.job.id for view in open_views}
    changed_at = context.store.changed_at()
    is_quiet = time.time() - changed_at > 1  # or the next change could get the same time
    history = repr((changed_at, sorted(open_ids)))
    if index.execute("SELECT 1 FROM caught_up WHERE stamp = ?", (history,)).fetchone():
        return True
    index.execute("DELETE FROM caught_up")
    stamps = dict(index.execute("SELECT id, stamp FROM jobs"))
    records = "SELECT id, CAST(record AS BLOB) FROM jobs ORDER BY sequence DESC"
    present = {job_id: zlib.crc32(each) for job_id, each in context.store.database.execute(records)}
    for job_id in stamps.keys() - present.keys():
        _remove(index, job_id)
    deadline = time.monotonic() + seconds
    for job_id, stamp in present.items():
        if stamps.get(job_id) != stamp and job_id not in open_ids:
            _add(context, index, JobView.of_record(context, context.store.get(job_id)), stamp)
            if time.monotonic() > deadline:
                return False
    if is_quiet:
        index.execute("INSERT INTO caught_up VALUES (?)", (history,))
    return True


def repository_of(view: JobView) -> str:
    return readable(str(view.job.repository.root))


def _row(view: JobView) -> str:
    job = view.job
    facts = (
        *(job.id, job.name, job.prompt, job.branch, view.target, job.repository.root.name),
        *(view.state.label, job.status, job.review, "new" * job.unseen),
        *(each for run in job.runs for each in (run.agent, run.model)),
        *(each.text for each in signals(view)),
    )
    return " ".join(filter(None, facts))


def _texts(context: Context, view: JobView) -> Iterator[str]:
    job, files = view.job, context.home.job_files(view.job.id)
    inbox = Inbox(files)
    for number, run in enumerate(job.runs):
        yield f"{run.summary or ''} {run.error.message if run.error else ''}"
        for path in (files.prompt(number), files.summary(number)):
            with suppress(FileNotFoundError), path.open("rb") as file:
                yield file.read(_BYTES_OF_A_TEXT).decode(errors="replace")
    for name in (*job.messages_taken, *inbox.waiting(job)):
        with suppress(FileNotFoundError):
            yield inbox.read(name).text


def _remove(index: sqlite3.Connection, job_id: str) -> None:
    index.execute(
        "DELETE FROM words WHERE rowid = (SELECT number FROM jobs WHERE id = ?)", (job_id,)
    )
    index.execute("DELETE FROM jobs WHERE id = ?", (job_id,))


def _add(context: Context, index: sqlite3.Connection, view: JobView, stamp: int) -> None:
    job = view.job
    _remove(index, job.id)
    facts = (section_of(view), view.state.word, job.run.agent, repository_of(view))
    number = index.execute(
        "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        (job.id, stamp, *facts, job.touched_at.timestamp()),
    ).lastrowid
    text = " ".join(_words(" ".join((_row(view), *_texts(context, view)))))
    index.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, text))
