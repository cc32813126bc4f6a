"""Finding jobs and reading their logs, a page at a time."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import log_tail
from orchestrator.jobs.models import PAGE_BYTES, Job, JobPage, LogPage
from orchestrator.jobs.records import JobRecord
from orchestrator.review.readiness import urgency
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


def jobs_here(context: Context) -> list[Job]:
    """Return the jobs of the default list: those that need someone first, then the oldest."""
    return Triage(context).jobs([job.id for job in reversed(find_records(context))])


def find_jobs(
    context: Context,
    cwd: str | None,
    all_repos: bool,
    status: str | None,
    review: str | None,
    cursor: str | None,
) -> JobPage:
    """Return a page of jobs. The history is newest first, and the default list by urgency."""
    after, _, rank = (cursor or "").partition("-")
    if cursor and not (re.fullmatch("[0-9a-f]+(-[0-9])?", cursor) and context.store.has(after)):
        raise _bad_cursor()
    triage, is_history = Triage(context), bool(status or review)
    if is_history:
        records = find_records(
            context, cwd, all_repos, status, review, before=after, limit=_MOST_PER_PAGE + 1
        )
        triage.read([each.id for each in records])
        found = [triage.job(each.id, listed=True) for each in records]
    else:
        found = triage.jobs([each.id for each in find_records(context, cwd, all_repos)])
        if cursor:  # whose job may have been decided since
            place = int(rank or 0), -context.store.get(after).created_at.timestamp()
            found = [job for job in found if (urgency(job), -job.created_at.timestamp()) > place]
    sizes = accumulate(len(job.model_dump_json()) for job in found[:_MOST_PER_PAGE])
    jobs = found[: max(sum(size <= PAGE_BYTES for size in sizes), 1)]
    following = f"{jobs[-1].id}-{urgency(jobs[-1])}" if len(jobs) < len(found) else None
    return JobPage(jobs=jobs, next_cursor=following)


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


def is_step(line: str) -> bool:
    """Return whether a line of a log is our own note of a step, and not what a program printed."""
    return bool(re.match(r"\[[A-Z][a-z]+[ :,]", line))


def task_log(context: Context, references: Sequence[str] | None, most_bytes: int) -> list[str]:
    """Return the last lines that a task has logged for one of these jobs, by default any here."""
    logs = []
    with suppress(SidebranchError):
        references = references or [job.id for job in find_records(context, review="pending")]
    for reference in references or ():
        with suppress(SidebranchError, OSError):
            job_id = context.store.resolve(reference, to_change=True).id
            if context.store.tasks_of(job_id):
                path = context.home.job_files(job_id).activity
                logs.append((path.stat().st_mtime, path))
    return log_tail(max(logs)[1], most_bytes).strip().splitlines() if logs else []


def latest_step(context: Context, references: Sequence[str] | None) -> str | None:
    lines = reversed(task_log(context, references, 1 << 20))
    return next((each.strip("[]")[:300] for each in lines if is_step(each)), None)


def _bad_cursor() -> SidebranchError:
    message = "cursor is not a next_cursor of this tool. Leave it out to start from the top."
    return SidebranchError("INVALID_ARGUMENT", message)
