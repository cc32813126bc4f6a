"""Searching the whole history of jobs.

Open jobs are matched as they are now. Closed ones are matched in the `search` table, a cache whose
missing rows are filled in here.
"""

import heapq
import math
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

from orchestrator.errors import readable
from orchestrator.jobs.context import Context
from orchestrator.review.job_view import JobView
from orchestrator.runs.inbox import Inbox
from orchestrator.web.signals import section_of, signals

_UNFILTERED_FILL_SECONDS = 0.3  # a list with no filter is shown before the cache is full
_MAX_TEXT_BYTES = 8 << 20


class SearchQuery(NamedTuple):
    """The list's filters. An empty one matches all. `state` is a section or a state's word."""

    words: str = ""
    state: str = ""
    repository: str = ""
    agent: str = ""


class SearchResult(NamedTuple):
    """The matching jobs, with the decided ones last, and the repositories and agents of all."""

    ids: list[str]
    has_more: bool
    repositories: list[str]
    agents: list[str]
    is_complete: bool


class _SearchRow(NamedTuple):
    id: str
    touched: float
    section: str
    state: str
    repository: str
    agent: str
    words: str


def search(
    context: Context, open_views: Sequence[JobView], query: SearchQuery, max_decided: int
) -> SearchResult:
    """Find the jobs that match `query`. `open_views` must hold every open job."""
    is_complete = _fill_cache(context, math.inf if any(query) else _UNFILTERED_FILL_SECONDS)
    database, words = context.store.database, _words(query.words)

    def matches(row: _SearchRow) -> bool:
        return (
            query.state in ("", row.section, row.state)
            and query.repository in ("", row.repository)
            and query.agent in ("", row.agent)
            and all(word in row.words for word in words)
        )

    live = {view.job.id: _row(context, view, with_words=bool(words)) for view in open_views}
    found = list(filter(matches, live.values()))
    done = sorted((row for row in found if row.section == "done"), key=lambda row: -row.touched)
    with closing(database.execute("SELECT * FROM search ORDER BY touched DESC")) as cursor:
        closed = (row for row in map(_SearchRow._make, cursor) if row.id not in live)
        latest = heapq.merge(done, filter(matches, closed), key=lambda row: -row.touched)
        done = list(islice(latest, max_decided + 1))
    menus = database.execute("SELECT DISTINCT repository, agent FROM search").fetchall()
    menus += [(row.repository, row.agent) for row in live.values()]
    undecided = [row for row in found if row.section != "done"]
    return SearchResult(
        ids=[row.id for row in undecided + done[:max_decided]],
        has_more=len(done) > max_decided,
        repositories=sorted({repository for repository, _ in menus}),
        agents=sorted({agent for _, agent in menus}),
        is_complete=is_complete,
    )


def _fill_cache(context: Context, seconds: float) -> bool:
    """Cache the closed jobs that have no row, for at most `seconds`. Return whether all have."""
    database, deadline = context.store.database, time.monotonic() + seconds
    uncached = "SELECT sequence FROM jobs WHERE id NOT IN (SELECT id FROM search)"  # indexes only
    missing = f"SELECT id FROM jobs WHERE sequence IN ({uncached}) AND NOT is_open"
    for (job_id,) in database.execute(f"{missing} ORDER BY sequence DESC").fetchall():
        if time.monotonic() > deadline:
            return False
        [(record,)] = database.execute("SELECT record FROM jobs WHERE id = ?", (job_id,))
        view = JobView.of_record(context, context.store.get(job_id))
        # Only if the record is unchanged: a purge may have erased these words meanwhile.
        database.execute(
            "INSERT OR REPLACE INTO search SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7"
            " FROM jobs WHERE id = ?1 AND record = ?8 AND NOT is_open",
            (*_row(context, view, with_words=True), record),
        )
    return True


def _row(context: Context, view: JobView, *, with_words: bool) -> _SearchRow:
    job = view.job
    text = " ".join(filter(None, _texts(context, view))) if with_words else ""
    return _SearchRow(
        id=job.id,
        touched=job.touched_at.timestamp(),
        section=section_of(view),
        state=view.state.word,
        repository=readable(str(job.repository.root)),
        agent=job.run.agent,
        words=" ".join(_words(text)),
    )


def _words(text: str) -> list[str]:
    """Split `text` into its distinct words, with case and Unicode forms folded."""
    plain = unicodedata.normalize("NFKC", readable(text)).casefold().replace("\0", " ")
    return list(dict.fromkeys(plain.split()))


def _texts(context: Context, view: JobView) -> Iterator[str | None]:
    """Yield all that a search covers: the job's row, prompts, summaries, errors and messages."""
    job, files = view.job, context.home.job_files(view.job.id)
    yield from (job.id, job.name, job.prompt, job.branch, view.target, job.repository.root.name)
    yield from (view.state.label, job.status, job.review, "new" * job.unseen)
    yield from (each.text for each in signals(view))
    for number, run in enumerate(job.runs):
        yield from (run.agent, run.model, run.summary, run.error.message if run.error else None)
        for path in (files.prompt(number), files.summary(number)):
            with suppress(FileNotFoundError), path.open("rb") as file:
                yield file.read(_MAX_TEXT_BYTES).decode(errors="replace")
    inbox = Inbox(files)
    for name in (*job.messages_taken, *inbox.waiting(job)):
        with suppress(FileNotFoundError):
            yield inbox.read(name).text
