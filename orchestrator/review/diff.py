"""A job's patch, a page at a time.

A long patch is written once to the job's folder, so that its pages cost the same at any size and
fit together even if the job changes between them.
"""

import codecs
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES
from orchestrator.jobs.records import JobRecord
from orchestrator.review.inspection import as_shown, own_changes, read_work
from orchestrator.review.job_view import landed_change
from orchestrator.review.results import DiffPage
from orchestrator.review.selection import select
from sandbox.git.changes import open_patch

_KEPT_PATCHES = 8
_PAGE_BYTES = PAGE_BYTES * 4 // 5  # leaves room for JSON's escapes


def job_diff(
    context: Context,
    job_id: str,
    paths: Sequence[str] | None,
    cursor: str | None,
    context_lines: int,
) -> DiffPage:
    if cursor:
        return _next_page(context.home.job_files(context.job(job_id).id).root, cursor)
    job = job_to_diff(context, job_id)
    if not own_changes(job):
        return DiffPage(diff="", next_cursor=None)
    base, head = job.lineage.base, select(job, paths).tree if paths else job.lineage.head
    key = hashlib.sha256(f"{base} {head} {context_lines}".encode()).hexdigest()[:16]
    with open_patch(job.repository, base, head, context_lines=context_lines) as patch:
        start = patch.read(_PAGE_BYTES + 1)
        page = _page(start, key, 0)
        if page.next_cursor:
            folder = context.home.folder("data", job.id, "patches")
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(start)
                shutil.copyfileobj(patch, draft)
    if page.next_cursor:
        Path(draft.name).replace(folder / key)
        with suppress(FileNotFoundError):  # another reader is tidying too
            patches = sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)
            for old in patches[:-_KEPT_PATCHES]:
                old.unlink()
    return page


def job_to_diff(context: Context, job_id: str) -> JobRecord:
    """Return the job with all that it has changed, or if it was merged, with what landed."""
    job = as_shown(read_work(context, job_id))
    landing = landed_change(context, job)
    return job.model_copy(update={"lineage": landing.change}) if landing else job


def _next_page(job_folder: Path, cursor: str) -> DiffPage:
    if found := re.fullmatch("([0-9a-f]{16})-([0-9]{1,15})", cursor):
        key, offset = found[1], int(found[2])
        with suppress(FileNotFoundError), (job_folder / "patches" / key).open("rb") as file:
            file.seek(offset)
            return _page(file.read(_PAGE_BYTES + 1), key, offset)
    message = "cursor is not a recent next_cursor of this job. Leave it out to start from the top."
    raise SidebranchError("INVALID_ARGUMENT", message)


def _page(data: bytes, key: str, offset: int) -> DiffPage:
    """Cut a page from `data`, after a line if there is one, and never inside a character."""
    size = _PAGE_BYTES
    while True:
        is_last = len(data) <= size
        end = len(data) if is_last else data.rfind(b"\n", 0, size) + 1 or size
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        text = decoder.decode(data[:end], final=is_last)
        if len(json.dumps(text, ensure_ascii=False).encode()) <= PAGE_BYTES:
            end -= len(decoder.getstate()[0])
            return DiffPage(diff=text, next_cursor=None if is_last else f"{key}-{offset + end}")
        size //= 2
