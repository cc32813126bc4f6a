"""The ways to hold a command to a policy. Callers use this module, and none of them by name."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sandbox.confinement import bubblewrap, landlock
from sandbox.confinement.policy import Policy


class BackEnd(Protocol):
    NAME: str
    WRAPPER: str | None
    """The name of the processes that stay between us and the command."""
    HAS_NAMESPACES: bool
    """Only then can it show one path at another, or hold a policy's `home` and `network`."""

    def probe(self) -> str | None:
        """Return why the back end can't run here and what to do about it, or None if it can."""

    def wrap(self, policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]: ...


BACK_ENDS: list[BackEnd] = [bubblewrap, landlock]  # the best first


def in_use() -> BackEnd:
    """Return the best back end that works. If none does, a command then fails to start."""
    return next((each for each in BACK_ENDS if _fault(each) is None), BACK_ENDS[0])


def probe(*, needs_namespaces: bool = False) -> str | None:
    """Return why commands can't be confined here, or None if they can."""
    fitting = [each for each in BACK_ENDS if needs_namespaces <= each.HAS_NAMESPACES]
    if any(_fault(each) is None for each in fitting):
        return None
    return " ".join(dict.fromkeys(filter(None, map(_fault, fitting))))


def _fault(back_end: BackEnd) -> str | None:
    if sys.platform != "linux":
        return "Confinement needs Linux. Run sidebranch on Linux to have it."
    return back_end.probe()


def confine(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    """Return the command line that runs `argv` confined. Start it in `cwd`."""
    return in_use().wrap(policy, argv, cwd)
