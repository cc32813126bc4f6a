"""Comments on lines. They wait in the job's folder, then go to the agent as one follow-up."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home
from orchestrator.web.diff.files import FileVersion, Side
from orchestrator.web.diff.parts import FileQuery, file_of
from orchestrator.web.page_call import ActionResult, Arguments, Count, PageRequest
from orchestrator.web.text import visible
from sandbox.system.locks import locked
from sandbox.system.paths import write_atomically

CommentText = Annotated[str, Field(pattern=r"\S", max_length=20_000)]
_MAX_COMMENTS = 500
_QUOTED_LINES = 40
_QUOTED_CHARS = 400


class Comment(BaseModel):
    """A comment on lines of `blob`, whichever diff shows that version of the file.

    A reviewer's finding is a comment `by` that agent. It is stored only once it has a `fate`.
    """

    id: str
    path: str
    blob: str
    removed: bool
    first_line: int
    line: int
    quote: str
    text: str
    by: str | None = None
    severity: str | None = None
    other_blobs: dict[str, int] = {}  # its line in other versions of the file
    fate: Literal["sent", "dismissed"] | None = None


_COMMENTS = TypeAdapter(list[Comment])


def _file(home: Home, job_id: str) -> Path:
    return home.job_files(job_id).root / "comments.json"


def read_comments(home: Home, job_id: str) -> list[Comment]:
    try:
        return _COMMENTS.validate_json(_file(home, job_id).read_bytes())
    except FileNotFoundError:
        return []


@contextmanager
def editing_comments(home: Home, job_id: str) -> Iterator[list[Comment]]:
    """Yield the job's comments under a lock, and save the list unless the block raises."""
    home.folder("data", job_id)
    path = _file(home, job_id)
    with locked(path.with_suffix(".turn")):  # a .lock here would mean work that runs for the job
        comments = read_comments(home, job_id)
        yield comments
        if sum(each.fate is None for each in comments) > _MAX_COMMENTS:
            message = f"A follow-up takes at most {_MAX_COMMENTS} comments. Send these first."
            raise SidebranchError("LIMIT_EXCEEDED", message)
        write_atomically(path, _COMMENTS.dump_json(comments))


def quote(version: FileVersion, first_line: int, line: int) -> str:
    """Return these lines of a file, shortened, for a comment to quote."""
    lines = version.lines[first_line - 1 : line]
    quoted = [
        each.removesuffix("\r") if len(each) <= _QUOTED_CHARS else each[:_QUOTED_CHARS] + "…"
        for each in lines[:_QUOTED_LINES]
    ]
    return visible("\n".join(quoted + ["…"] * (len(lines) > _QUOTED_LINES)))


class NewComment(FileQuery):
    side: Side
    first_line: Annotated[Count, Field(ge=1)]
    line: Count
    text: CommentText


def add_comment(call: PageRequest) -> ActionResult:
    wanted = call.arguments(NewComment)
    diff = file_of(call, wanted)
    version = diff.version(wanted.side)
    if not (version and diff.has_lines and wanted.first_line <= wanted.line <= len(version.lines)):
        raise SidebranchError("INVALID_ARGUMENT", "The file has no such line. Reload the page.")
    comment = Comment(
        id=secrets.token_hex(4),
        path=visible(version.path),
        blob=version.blob,
        removed=wanted.side == "old",
        first_line=wanted.first_line,
        line=wanted.line,
        quote=quote(version, wanted.first_line, wanted.line),
        text=wanted.text,
    )
    with editing_comments(call.context.home, call.job_id) as comments:
        comments.append(comment)
    return {"id": comment.id}


class ChangedComment(Arguments):
    """A request to edit a comment, or without `text` to delete it."""

    id: str
    text: CommentText | None = None


def change_comment(call: PageRequest) -> ActionResult:
    wanted = call.arguments(ChangedComment)
    with editing_comments(call.context.home, call.job().id) as comments:
        comment = next((each for each in comments if each.id == wanted.id), None)
        if comment is None:
            message = "That comment was already sent or deleted. Write this as a new one."
            raise SidebranchError("INVALID_ARGUMENT", message)
        if wanted.text is None:
            comments.remove(comment)
        else:
            comment.text = wanted.text
    return {"id": wanted.id}
