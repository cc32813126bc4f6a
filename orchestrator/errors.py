"""The one exception that every front end shows, and the next step that each words for itself."""

import errno
import os
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sandbox.git.client import GitError

Audience = Literal["tools", "terminal", "page"]


class Words(NamedTuple):
    tools: str
    terminal: str
    page: str


# What a caller can be told to do or to give. Stored steps hold these names, so each must stay.
_ACTIONS = {
    "wait": Words("await_jobs", "`sidebranch wait`", "`sidebranch wait`"),
    "list": Words("find_jobs", "`sidebranch list`", "The list of jobs"),
    "review": Words("review_job", "`sidebranch show`", "the job's page"),
    "log": Words("get_job_log", "`sidebranch log`", "“Activity”"),
    "check": Words("check_job", "`sidebranch check`", "“Run the checks”"),
    "follow_up": Words("follow_up_job", "`sidebranch follow-up`", "a follow-up"),
    "update": Words(
        "follow_up_job and update=true",
        "`sidebranch follow-up --update`",
        "a follow-up that brings in the target",
    ),
    "kill": Words("kill_job", "`sidebranch kill`", "“Kill”"),
    "merge": Words("merge_job", "`sidebranch merge`", "“Merge”"),
    "discard": Words("discard_job", "`sidebranch discard`", "“Discard”"),
    "undo": Words("undo_operation", "`sidebranch undo`", "“Undo”"),
    "apply": Words('strategy="apply"', "--strategy apply", "“Apply”"),
    "skip_checks": Words("skip_checks", "--skip-checks", "“Skip the checks”"),
    "allow_incomplete": Words(
        "allow_incomplete", "--allow-incomplete", "“Merge although the job did not complete”"
    ),
    "reviews": Words("start_job and reviews", "`sidebranch run --reviews`", "“Ask for a review”"),
    "steer": Words('if_running="steer"', "--if-running steer", "“Steer”"),
    "into": Words("into", "--into", "“Into branch”"),
    "cwd": Words("cwd", "-C", "-C"),
    "scratch": Words("scratch", "--scratch", "--scratch"),
    "timeout_seconds": Words("timeout_seconds", "--timeout-seconds", "time limit"),
    "older_than": Words("older_than", "--older-than", "--older-than"),
}


_REMEDIES = {
    ("ENOSPC", "EDQUOT", "SQLITE_FULL"): "Free some space on that disk, then try again.",
    ("EACCES", "EPERM", "EROFS", "SQLITE_READONLY", "SQLITE_CANTOPEN"): (
        "Make that place readable and writable for this user, then try again."
    ),
    ("EEXIST", "ENOTDIR"): (
        "A file is where a folder is needed. Move it away, or name a folder in SIDEBRANCH_HOME"
        " and worktrees_dir."
    ),
    ("ENOENT",): "Put it back if it was moved, then try again.",
    ("EMFILE", "ENFILE"): "Raise the limit on open files (`ulimit -n`), then try again.",
    ("SQLITE_BUSY",): "Another program holds sidebranch.db in the state folder. End it.",
    ("SQLITE_CORRUPT", "SQLITE_NOTADB"): (
        "Move sidebranch.db out of the state folder to start afresh. The jobs' branches and"
        " worktrees stay."
    ),
}


@dataclass(frozen=True)
class NextStep:
    """Our own advice, with each action as a `{field}`. Other people's text never goes in here."""

    template: str

    def worded_for(self, audience: Audience) -> str:
        words = {name: getattr(each, audience) for name, each in _ACTIONS.items()}
        return self.template.format_map(words)


def with_step(cause: str, step: NextStep | None) -> str:
    """The message as the tools and the Python API give it."""
    return readable(f"{cause} {step.worded_for('tools')}".lstrip() if step else cause)


def worded_for(audience: Audience, fault: Any) -> str:
    """The `message` of an error, a warning or a blocker, with its `step` in these words."""
    message: str = fault.message
    if step := getattr(fault, "step", None):
        return message.removesuffix(step.worded_for("tools")) + str(step.worded_for(audience))
    return message


def readable(text: str) -> str:
    """Replace what is not UTF-8 in a path or message: a lone surrogate breaks JSON."""
    return os.fsencode(text).decode(errors="replace")


class SidebranchError(Exception):
    """A refusal. `message` names the cause and the next step; `details` holds such as `paths`."""

    def __init__(
        self, code: str, message: str, step: NextStep | None = None, **details: Any
    ) -> None:
        self.code, self.cause, self.step, self.details = code, message, step, details
        self.message = with_step(message, step)
        super().__init__(f"{code}: {self.message}")

    def to_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, **self.details}}


@contextmanager
def named_failures() -> Iterator[None]:
    """Give the failures of git and of the disk their codes."""
    try:
        yield
    except GitError as error:
        raise SidebranchError("GIT_FAILED", f"{error}\nFix that, then try again.") from error
    except (OSError, sqlite3.Error) as error:
        raise SidebranchError("STORAGE_FAILED", f"{error}. {_remedy(error)}") from error


def _remedy(error: OSError | sqlite3.Error) -> str:
    name = getattr(error, "sqlite_errorname", None) or errno.errorcode.get(
        getattr(error, "errno", 0)
    )
    return next(
        (text for names, text in _REMEDIES.items() if str(name).startswith(names)),
        "Fix that, then try again. `sidebranch doctor` looks over the set-up.",
    )


def unforeseen(error: Exception) -> SidebranchError:
    """A fault of our own, with the place where it arose."""
    *_, frame = traceback.extract_tb(error.__traceback__)
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    message = f"{type(error).__name__} at {place}: {str(error)[:500]}. Please report this fault."
    return SidebranchError("INTERNAL_ERROR", message)
