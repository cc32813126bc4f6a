"""The screen of a single job, and its texts."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from starlette.responses import Response, StreamingResponse

from orchestrator.agents import BUILT_IN
from orchestrator.agents.catalog import known_agent
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import squash_message
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import JobFiles
from orchestrator.jobs.records import JobRecord, RunRecord, now
from orchestrator.previews.control import read_preview
from orchestrator.review.forecast import changes_of
from orchestrator.review.job_view import JobView
from orchestrator.runs.inbox import Inbox
from orchestrator.web.landing import rivals_landing
from orchestrator.web.notes.comments import read_comments
from orchestrator.web.notes.evidence import evidence_on_files
from orchestrator.web.notes.findings import findings_of, opinion_of
from orchestrator.web.page_call import Arguments, Count, Html, PageRequest
from orchestrator.web.text import visible

_TEXT_BYTES = 40_000
_SHOWN_RUNS = 20


class Excerpt(NamedTuple):
    text: str
    is_cut: bool


class ShownRun(NamedTuple):
    """A run of a job, with its texts and the `messages` that steered it."""

    number: int
    run: RunRecord
    prompt: Excerpt
    messages: list[str]
    summary: Excerpt


def _excerpt(path: Path, *, from_end: bool = False) -> Excerpt:
    try:
        with path.open("rb") as file:
            excess = os.fstat(file.fileno()).st_size - _TEXT_BYTES
            file.seek(max(excess, 0) if from_end else 0)
            return Excerpt(file.read(_TEXT_BYTES).decode(errors="replace"), excess > 0)
    except FileNotFoundError:
        return Excerpt("", False)


def _messages(files: JobFiles, names: list[str]) -> list[str]:
    try:
        return [Inbox(files).read(name).text[:_TEXT_BYTES] for name in names]
    except FileNotFoundError:
        return []  # purged


def turns_of(context: Context, job: JobRecord, most: int) -> list[ShownRun]:
    files = context.home.job_files(job.id)
    return [
        ShownRun(
            number,
            run,
            _excerpt(files.prompt(number)),
            _messages(files, run.messages),
            _excerpt(files.summary(number)),
        )
        for number, run in list(enumerate(job.runs))[-most:]
    ]


def _reviewing_agents(context: Context, job: JobRecord) -> list[str]:
    """Return the installed agents, with the job's own last."""
    settings = context.settings
    agents = (known_agent(settings, name) for name in dict.fromkeys([*BUILT_IN, *settings.agents]))
    names = [each.name for each in agents if each.name != "shell" and shutil.which(each.executable)]
    return sorted(names, key=lambda name: name == job.run.agent)


def _latest_review(
    context: Context, job: JobRecord, open_jobs: list[JobRecord]
) -> JobRecord | None:
    """Return the job that reviews this one now, or that last did."""
    reviews = [each for each in open_jobs if each.reviews and each.reviews.job_id == job.id]
    reviews += map(context.store.get, list(job.outside_reviews)[-1:])
    return max(reviews, key=lambda each: each.created_at, default=None)


def _notes(context: Context, view: JobView) -> list[dict[str, object]]:
    """Return the unsent comments and findings. A comment on a file that has changed is older."""
    comments = [each for each in read_comments(context.home, view.job.id) if each.fate is None]
    present = set()
    for trees in filter(None, (view.change, view.since_follow_up) if comments else ()):
        for change in changes_of(view.job.repository, *trees):
            present.add((visible(change.path), change.blob, False))
            present.add((visible(change.paths[0]), change.old_blob, True))
    return [
        dict(each, is_older=not each.by and (each.path, each.blob, each.removed) not in present)
        for each in (*comments, *findings_of(context.home, view))
        if each.fate is None
    ]


def job_page(call: PageRequest) -> Html:
    context, store = call.context, call.context.store
    job, open_jobs = call.job(), store.find(only_open=True)
    review = _latest_review(context, job, open_jobs)
    if call.look:
        store.mark_seen([job, *filter(None, [review])])
    if call.look == "now" and job.review == "pending":
        with store.edit(job.id) as stored:  # which keeps it from being pruned for its age
            stored.touched_at = now()
    [view] = call.views([call.job()])
    job, files = view.job, context.home.job_files(job.id)
    others = [each for each in open_jobs if each.id != job.id and each.review in (None, "pending")]
    # On down the list, then from its top again.
    in_turn = sorted(others, key=lambda each: each.created_at > job.created_at)
    has_message = view.is_read and "merge" in view.actions
    return Html(
        "job.html",
        {
            "view": view,
            "name_of": call.name_of,
            "is_complete": view.is_read,
            "turns": turns_of(context, job, _SHOWN_RUNS),
            "waiting_messages": _messages(files, Inbox(files).waiting(job)),
            "activity": _excerpt(files.activity, from_end=True),
            "attempts": [
                each.id
                for each in others
                if job.attempt_group and each.attempt_group == job.attempt_group
            ],
            "rivals": rivals_landing(call, [job]),
            "reports": call.slow.reports(job.id),
            "next_job": next((each for each in in_turn if each.settled), None),
            "commit_message": squash_message(job) if has_message else "",
            "preview": read_preview(context, job.id),
            "preview_output": _excerpt(files.preview_output, from_end=True),
            "review": review,
            "reviewing_agents": _reviewing_agents(context, job),
            "notes": _notes(context, view),
            "evidence_on_files": evidence_on_files(view) if view.is_read else [],
            "opinion": opinion_of(context.home, view),
        },
    )


class WholeText(Arguments):
    part: Literal["activity", "prompt", "summary", "preview"]
    run: Count = 0


def whole_text(call: PageRequest) -> Response:
    wanted = call.arguments(WholeText)
    files = call.context.home.job_files(call.job().id)
    path = {
        "activity": files.activity,
        "preview": files.preview_output,
        "prompt": files.prompt(wanted.run),
        "summary": files.summary(wanted.run),
    }[wanted.part]
    if not path.is_file():
        raise SidebranchError("INVALID_ARGUMENT", f"The job has no such {wanted.part}.")
    # With no stated length, as a log may grow while it is sent.
    return StreamingResponse(_chunks(path), media_type="text/plain")


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 16):
            yield chunk
