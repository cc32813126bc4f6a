"""Comments on lines. They wait in the job's folder, then go to the agent as one follow-up."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home, write_private
from orchestrator.web.files import FileDiff, Side
from orchestrator.web.text import visible
from sandbox.system.locks import locked

LONGEST_COMMENT = 20_000
_MOST_COMMENTS = 500
_QUOTED_LINES = 40
_QUOTED_CHARS = 400


class Comment(BaseModel):
    """`blob` is the version of the file that the lines count in, whichever diff shows it."""

    id: str
    path: str
    blob: str
    removed: bool
    first_line: int
    line: int
    quote: str
    text: str

    @property
    def place(self) -> str:
        lines = f"{self.first_line}-{self.line}" if self.first_line < self.line else self.line
        return f"{self.path}:{lines}"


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
    """Change the list in place. If the block raises, the comments stay as they were."""
    home.folder("data", job_id)
    path = _file(home, job_id)
    with locked(path.with_suffix(".lock")):
        comments = read_comments(home, job_id)
        yield comments
        if len(comments) > _MOST_COMMENTS:
            message = f"A follow-up takes {_MOST_COMMENTS} comments. Send these first."
            raise SidebranchError("LIMIT_EXCEEDED", message)
        write_private(path.with_suffix(".new"), _COMMENTS.dump_json(comments).decode())
        path.with_suffix(".new").replace(path)


def new_comment(diff: FileDiff, side: Side, first_line: int, line: int, text: str) -> Comment:
    version = diff.version(side)
    if version is None or not diff.has_lines or not first_line <= line <= len(version.lines):
        raise SidebranchError("INVALID_ARGUMENT", "The file has no such line. Reload the page.")
    lines = version.lines[first_line - 1 : line]
    quoted = [
        each.removesuffix("\r") if len(each) <= _QUOTED_CHARS else each[:_QUOTED_CHARS] + "…"
        for each in lines[:_QUOTED_LINES]
    ]
    return Comment(
        id=secrets.token_hex(4),
        path=visible(version.path),
        blob=version.blob,
        removed=side == "old",
        first_line=first_line,
        line=line,
        quote="\n".join(quoted + ["…"] * (len(lines) > _QUOTED_LINES)).replace("\0", "\ufffd"),
        text=text,
    )


def follow_up_prompt(message: str, comments: Sequence[Comment], *, for_shell: bool) -> str:
    """The message, then each comment with its file, line and code."""
    parts = ["Address these review comments on your changes."] if comments else []
    for comment in sorted(comments, key=lambda each: (each.path, each.line)):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", comment.quote))])
        when = " (before your change)" if comment.removed else ""
        parts.append(f"{comment.place}{when}\n{fence}\n{comment.quote}\n{fence}\n{comment.text}")
    review = "\n\n".join(parts)
    if for_shell and review:
        # The prompt will be run. Quoted code must not be, even after an unfinished command.
        remarks = "\n".join(f"# {line}" for line in review.split("\n"))
        return f"{remarks}\n{message}"
    return "\n\n".join(filter(None, (message, review)))
