"""Finding jobs and reading their logs, a page at a time."""

import codecs
import re

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES, Job, JobPage, LogPage
from orchestrator.jobs.records import JobRecord
from orchestrator.review.triage import Triage

_MOST_PER_PAGE = 20


def find_records(
    context: Context,
    cwd: str | None = None,
    all_repos: bool = False,
    status: str | None = None,
    review: str | None = None,
    *,
    before: str | None = None,
    limit: int = -1,
) -> list[JobRecord]:
    undecided = status is None and review is None
    only_open = undecided or status in ("queued", "running") or review in ("pending", "published")
    return context.store.find(
        common_dir=None if all_repos else context.repository(cwd).common_dir,
        only_open=only_open,
        undecided=undecided,
        or_unseen=True,
        statuses=[status] if status else (),
        reviews=[review] if review else (),
        before=before,
        limit=limit,
    )


def find_jobs(
    context: Context,
    cwd: str | None,
    all_repos: bool,
    status: str | None,
    review: str | None,
    cursor: str | None,
) -> JobPage:
    if cursor and not (cursor.isascii() and context.store.has(cursor)):
        raise _bad_cursor()
    records = find_records(
        context, cwd, all_repos, status, review, before=cursor, limit=_MOST_PER_PAGE + 1
    )
    jobs: list[Job] = []
    size, triage = 0, Triage(context)
    for record in records[:_MOST_PER_PAGE]:
        job = triage.job(record.id, listed=True)
        size += len(job.model_dump_json())
        if jobs and size > PAGE_BYTES:
            break
        jobs.append(job)
    return JobPage(jobs=jobs, next_cursor=jobs[-1].id if len(jobs) < len(records) else None)


def read_log(context: Context, job_id: str, part: str, cursor: str | None) -> LogPage:
    """Return a page from the byte offset `cursor`. A running job's activity has no last page."""
    job = context.job(job_id)
    files = context.home.job_files(job.id)
    path = {
        "activity": files.activity,
        "summary": files.summary(len(job.runs) - 1),
        "prompt": files.prompt(0),
    }[part]
    if cursor and not re.fullmatch("[0-9]{1,15}", cursor):
        raise _bad_cursor()
    offset = int(cursor or 0)
    size = PAGE_BYTES * 4 // 5  # leaves room for JSON's escapes
    data = b""
    if path.exists():
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(size + 1)
    may_grow = part == "activity" and bool(not job.settled or context.store.tasks_of(job.id))
    has_more = len(data) > size or may_grow
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text = decoder.decode(data[:size], final=not has_more)
    offset += len(data[:size]) - len(decoder.getstate()[0])
    return LogPage(text=text, next_cursor=str(offset) if has_more else None)


def _bad_cursor() -> SidebranchError:
    message = "cursor is not a next_cursor of this tool. Leave it out to start from the top."
    return SidebranchError("INVALID_ARGUMENT", message)
