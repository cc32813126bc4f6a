"""The pages and parts that show jobs. They read records, logs and commits, and change nothing."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from starlette.responses import Response, StreamingResponse

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import with_present_verdict
from orchestrator.jobs.records import JobRecord, RunRecord
from orchestrator.operations.operation_log import Operation, lookup
from orchestrator.review.diff import with_landed_change
from orchestrator.review.forecast import changes_of
from orchestrator.web.comments import read_comments
from orchestrator.web.files import Side, file_tree
from orchestrator.web.page_call import (
    Arguments,
    Call,
    Commits,
    Count,
    OneFile,
    View,
    unreadable_commits,
)
from orchestrator.web.rows import window
from sandbox.git.client import GitError

_FILES_PER_PAGE = 3000
_TEXT_BYTES = 40_000
_SHOWN_RUNS = 20
# Even opened in a tab of its own, an SVG then runs nothing and fetches nothing.
_IMAGE_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    "content-disposition": "attachment",
}


class Excerpt(NamedTuple):
    text: str
    is_cut: bool


class Turn(NamedTuple):
    number: int
    run: RunRecord
    prompt: Excerpt
    summary: Excerpt


def _excerpt(path: Path, *, from_end: bool = False) -> Excerpt:
    try:
        with path.open("rb") as file:
            excess = os.fstat(file.fileno()).st_size - _TEXT_BYTES
            file.seek(max(excess, 0) if from_end else 0)
            return Excerpt(file.read(_TEXT_BYTES).decode(errors="replace"), excess > 0)
    except FileNotFoundError:
        return Excerpt("", False)


def _before_follow_up(job: JobRecord) -> str | None:
    """The job's head when its latest follow-up was sent."""
    for earlier, run in reversed(list(zip(job.runs, job.runs[1:], strict=False))):
        if run.kind == "follow_up":
            return earlier.head_commit
    return None


def last_decision(context: Context, job: JobRecord) -> Operation | None:
    """The operation that decided the job, for as long as it can be undone."""
    if job.review not in ("merged", "applied", "discarded") or not job.last_operation_id:
        return None
    operation = lookup(context, job.last_operation_id)
    return operation if operation and operation.state == "done" else None


def commits_to_show(context: Context, job: JobRecord, base: str, head: str) -> tuple[str, str]:
    landed = with_landed_change(context, job)
    return (base, head) if landed is job else (landed.lineage.base, landed.lineage.head)


def job_page(call: Call) -> View:
    job = with_present_verdict(call.context, call.job())
    call.context.store.mark_seen([job])
    home, store = call.context.home, call.context.store
    files = home.job_files(job.id)
    turns = [
        Turn(number, run, _excerpt(files.prompt(number)), _excerpt(files.summary(number)))
        for number, run in list(enumerate(job.runs))[-_SHOWN_RUNS:]
    ]
    others = [each for each in store.find(only_open=True, undecided=True) if each.id != job.id]
    waiting = [each for each in others if each.settled]
    # On down the list, then from its top again.
    in_turn = sorted(waiting, key=lambda each: each.created_at > job.created_at)
    base, head = commits_to_show(call.context, job, job.lineage.base, job.lineage.head)
    return View(
        "job.html",
        {
            "job": job,
            "shown": job.public(),
            "base": base,
            "head": head,
            "turns": turns,
            "activity": _excerpt(files.activity, from_end=True),
            "before_follow_up": _before_follow_up(job),
            "attempts": [
                each.id
                for each in others
                if job.attempt_group and each.attempt_group == job.attempt_group
            ],
            "next_job": next(iter(in_turn), None),
            "undoable": last_decision(call.context, job),
            "comments": [each.model_dump() for each in read_comments(home, job.id)],
        },
    )


class FilePage(Commits):
    page: Count = 0


def file_list(call: Call) -> View:
    wanted = call.arguments(FilePage)
    try:
        changes = changes_of(call.job().repository, wanted.base, wanted.head)
    except GitError as error:
        raise unreadable_commits(error) from error
    first = wanted.page * _FILES_PER_PAGE
    indexes = range(len(changes))[first : first + _FILES_PER_PAGE]
    return View(
        "files.html",
        {
            "changes": changes,
            "indexes": indexes,
            "tree": file_tree(changes, indexes),
            "page": wanted.page,
        },
    )


class Rows(OneFile):
    """With `stop`, only those rows are wanted, to fill a gap in a file that is on screen."""

    layout: Literal["unified", "split"] = "unified"
    start: Count = 0
    stop: Count | None = None
    unfold: bool = False


def one_file(call: Call) -> View:
    wanted = call.arguments(Rows)
    diff = call.file(wanted)
    rows = list(window(diff, wanted.start, wanted.stop, wanted.unfold)) if diff.has_lines else []
    return View(
        "file.html" if wanted.stop is None else "rows.html",
        {
            "job_id": call.job_id,
            "wanted": wanted,
            "diff": diff,
            "rows": rows,
            "split": wanted.layout == "split" and len(diff.versions) == 2,
        },
    )


class Image(OneFile):
    side: Side


def image(call: Call) -> Response:
    wanted = call.arguments(Image)
    version = call.file(wanted).version(wanted.side)
    if version is None or version.image_type is None:
        raise SidebranchError("INVALID_ARGUMENT", "That file is no image. Reload the page.")
    return Response(version.read(), media_type=version.image_type, headers=_IMAGE_HEADERS)


class WholeText(Arguments):
    part: Literal["activity", "prompt", "summary"]
    run: Count = 0


def whole_text(call: Call) -> Response:
    wanted = call.arguments(WholeText)
    files = call.context.home.job_files(call.job().id)
    path = {
        "activity": files.activity,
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


def compare_page(_: Call) -> View:
    return View("compare.html", {})
