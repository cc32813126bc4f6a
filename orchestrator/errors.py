"""The one exception that every front end shows, and the next step that each words for itself."""

import os
import sqlite3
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
    "follow_up": Words("follow_up_job", "`sidebranch follow-up`", "a follow-up"),
    "update": Words(
        "follow_up_job and update=true",
        "`sidebranch follow-up --update`",
        "a follow-up that brings in the target",
    ),
    "kill": Words("kill_job", "`sidebranch kill`", "“Stop”"),
    "merge": Words("merge_job", "`sidebranch merge`", "“Merge”"),
    "undo": Words("undo_operation", "`sidebranch undo`", "“Undo”"),
    "apply": Words('strategy="apply"', "--strategy apply", "“Apply”"),
    "skip_checks": Words("skip_checks", "--skip-checks", "“Skip the checks”"),
    "allow_incomplete": Words(
        "allow_incomplete", "--allow-incomplete", "“Merge although the job did not complete”"
    ),
    "into": Words("into", "--into", "`sidebranch merge --into`"),
    "cwd": Words("cwd", "-C", "-C"),
    "scratch": Words("scratch", "--scratch", "--scratch"),
    "timeout_seconds": Words("timeout_seconds", "--timeout-seconds", "time limit"),
    "older_than": Words("older_than", "--older-than", "--older-than"),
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
        message = f"{error}. Check free space and permissions, then try again."
        raise SidebranchError("STORAGE_FAILED", message) from error
