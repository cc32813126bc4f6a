"""The error that every front end shows, and its next step, which each words for itself."""

import errno
import os
import shlex
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, get_args

from sandbox.git.client import GitError

Audience = Literal["tools", "terminal", "page"]


# Each action of a next step, as worded for each `Audience`. Stored steps hold these keys.
_ACTIONS = {
    "wait": ("await_jobs", "`sidebranch wait JOB`", "`sidebranch wait`"),
    "list": ("find_jobs", "`sidebranch list`", "The list of jobs"),
    "review": ("review_job", "`sidebranch show JOB`", "the job's page"),
    "diff": ("get_job_diff", "`sidebranch diff JOB`", "the diff"),
    "log": ("get_job_log", "`sidebranch log JOB`", "“Activity”"),
    "check": ("check_job", "`sidebranch check JOB`", "“Run the checks”"),
    "follow_up": ("follow_up_job", "`sidebranch follow-up JOB`", "a follow-up"),
    "update": (
        "follow_up_job and update=true",
        "`sidebranch follow-up JOB --update`",
        "a follow-up that brings in the target",
    ),
    "kill": ("kill_job", "`sidebranch kill JOB`", "“Kill”"),
    "merge": ("merge_job", "`sidebranch merge JOB`", "“Merge”"),
    "discard": ("discard_job", "`sidebranch discard JOB`", "“Discard”"),
    "undo": ("undo_operation", "`sidebranch undo JOB`", "“Undo”"),
    "apply": ('strategy="apply"', "--strategy apply", "“Apply”"),
    "skip_checks": ("skip_checks", "--skip-checks", "“Skip the checks”"),
    "accept": ("accept", "--accept", "“Accept”"),
    "allow_incomplete": (
        "allow_incomplete",
        "--allow-incomplete",
        "“Merge although the job did not complete”",
    ),
    "reviews": ("start_job and reviews", "`sidebranch run --reviews JOB`", "“Ask for a review”"),
    "steer": ('if_running="steer"', "--if-running steer", "“Steer”"),
    "into": ("into", "--into", "“Into branch”"),
    "cwd": ("cwd", "-C", "-C"),
    "scratch": ("scratch", "--scratch", "--scratch"),
    "timeout_seconds": ("timeout_seconds", "--timeout-seconds", "time limit"),
    "older_than": ("older_than", "--older-than", "--older-than"),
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
    """Advice on what to do next, with each action as a `{field}`. Only our own text goes in.

    `job` is the id or label of the job to act on, if that may not be the one that the caller named.
    """

    template: str
    job: str | None = None

    def worded_for(self, audience: Audience, job: str | None = None) -> str:
        column, name = get_args(Audience).index(audience), shlex.quote(self.job or job or "JOB")
        words = {key: each[column].replace("JOB", name) for key, each in _ACTIONS.items()}
        return self.template.format_map(words)


def with_step(cause: str, step: NextStep | None) -> str:
    """Join a cause and its next step, worded for the tools and the Python API."""
    return readable(f"{cause} {step.worded_for('tools')}".lstrip() if step else cause)


def cause_of(fault: Any) -> str:
    """Return the message of an error, warning or blocker, without its next step."""
    step = getattr(fault, "step", None)
    return str(fault.message.removesuffix(step.worded_for("tools") if step else "").rstrip(" "))


def worded_for(audience: Audience, fault: Any, job: str | None = None) -> str:
    """Return the message of an error, warning or blocker, with its step worded for `audience`."""
    if step := getattr(fault, "step", None):
        return f"{cause_of(fault)} {step.worded_for(audience, job)}".lstrip()
    return str(fault.message)


def readable(text: str) -> str:
    """Replace the bytes of `text` that are not UTF-8, since a lone surrogate breaks JSON."""
    return os.fsencode(text).decode(errors="replace")


class SidebranchError(Exception):
    """A refusal, whose `message` names the cause and the next step, with `details` like `paths`."""

    def __init__(
        self, code: str, message: str, step: NextStep | None = None, **details: Any
    ) -> None:
        self.code, self.cause, self.step, self.details = code, message, step, details
        self.message = with_step(message, step)
        super().__init__(f"{code}: {self.message}")

    def to_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, **self.details}}


@contextmanager
def with_error_codes() -> Iterator[None]:
    """Turn errors of git, the disk and SQLite into a `SidebranchError` with a code."""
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
        "Fix that, then try again. `sidebranch doctor` checks the set-up.",
    )


def internal_error(error: Exception) -> SidebranchError:
    """Wrap an unexpected exception as INTERNAL_ERROR, naming the line that raised it."""
    *_, frame = traceback.extract_tb(error.__traceback__)
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    message = f"{type(error).__name__} at {place}: {str(error)[:500]}. Please report this fault."
    return SidebranchError("INTERNAL_ERROR", message)
