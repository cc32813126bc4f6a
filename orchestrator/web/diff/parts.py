"""The routes that serve a diff in parts: its file list, one file's rows, and images."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import Field
from starlette.responses import Response

from orchestrator.errors import SidebranchError
from orchestrator.review.forecast import changes_of
from orchestrator.web.diff.files import FileDiff, Side, file_diff, file_tree
from orchestrator.web.diff.rows import window
from orchestrator.web.page_call import Arguments, Count, Html, PageRequest
from sandbox.git.client import GitError

_FILES_PER_PAGE = 3000
# Even opened in a tab of its own, an SVG then runs nothing and fetches nothing.
_IMAGE_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    "content-disposition": "attachment",
}

ObjectId = Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]


class DiffQuery(Arguments):
    base: ObjectId
    head: ObjectId


class FileQuery(DiffQuery):
    index: Count


@contextmanager
def _explaining_git_errors() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise SidebranchError(
            "GIT_FAILED",
            "These changes can't be read. The job may have been purged or have expired, or its"
            f" repository moved; run sidebranch there and reload. ({error.reason})",
        ) from error


def file_of(call: PageRequest, which: FileQuery) -> FileDiff:
    with _explaining_git_errors():
        return file_diff(call.job().repository, which.base, which.head, which.index)


class FileListQuery(DiffQuery):
    page: Count = 0


def file_list(call: PageRequest) -> Html:
    wanted = call.arguments(FileListQuery)
    with _explaining_git_errors():
        changes = changes_of(call.job().repository, wanted.base, wanted.head)
    first = wanted.page * _FILES_PER_PAGE
    indexes = range(len(changes))[first : first + _FILES_PER_PAGE]
    return Html(
        "files.html",
        {
            "changes": changes,
            "indexes": indexes,
            "tree": file_tree(changes, indexes),
            "page": wanted.page,
        },
    )


class RowsQuery(FileQuery):
    """A request for a file. With `stop`, it asks only for rows that fill a gap on screen."""

    layout: Literal["unified", "split"] = "unified"
    start: Count = 0
    stop: Count | None = None
    unfold: bool = False
    room: Count = 0  # how many rows are on screen, which a new version should not shrink below


def one_file(call: PageRequest) -> Html:
    wanted = call.arguments(RowsQuery)
    diff = file_of(call, wanted)
    rows = window(diff, wanted.start, wanted.stop, wanted.unfold, wanted.room)
    return Html(
        "file.html" if wanted.stop is None else "rows.html",
        {
            "job_id": call.job_id,
            "wanted": wanted,
            "diff": diff,
            "rows": list(rows) if diff.has_lines else [],
            "split": wanted.layout == "split" and len(diff.versions) == 2,
        },
    )


class ImageQuery(FileQuery):
    side: Side


def image(call: PageRequest) -> Response:
    wanted = call.arguments(ImageQuery)
    version = file_of(call, wanted).version(wanted.side)
    if version is None or version.image_type is None:
        raise SidebranchError("INVALID_ARGUMENT", "That file has no image. Reload the page.")
    return Response(version.read(), media_type=version.image_type, headers=_IMAGE_HEADERS)
