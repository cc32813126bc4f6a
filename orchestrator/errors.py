"""The one exception that every front end shows."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sandbox.git.client import GitError


def readable(text: str) -> str:
    """Replace what is not UTF-8 in a path or message: a lone surrogate breaks JSON."""
    return os.fsencode(text).decode(errors="replace")


class SidebranchError(Exception):
    """A refusal. `message` names the cause and the next step; `details` holds such as `paths`."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        self.code = code
        self.message = readable(message)
        self.details = details
        super().__init__(f"{code}: {self.message}")

    def to_json(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, **self.details}}


@contextmanager
def named_failures() -> Iterator[None]:
    """Give the failures of git and of the disk their codes."""
    try:
        yield
    except GitError as error:
        raise SidebranchError("GIT_FAILED", f"{error}\nMend that, then try again.") from error
    except (OSError, sqlite3.Error) as error:
        message = f"{error}. Check free space and permissions, then try again."
        raise SidebranchError("STORAGE_FAILED", message) from error
