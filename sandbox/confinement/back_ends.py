"""The ways to hold a command to a policy. Callers use this module, and none of them by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from sandbox.confinement import bubblewrap
from sandbox.confinement.policy import Policy


class BackEnd(Protocol):
    NAME: str

    def probe(self) -> str | None:
        """Why it can't run here, and what to do about it; None if it can."""

    def wrap(self, policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]: ...


BACK_ENDS: list[BackEnd] = [bubblewrap]  # the best first


def in_use() -> BackEnd:
    return next((each for each in BACK_ENDS[:-1] if each.probe() is None), BACK_ENDS[-1])


def probe() -> str | None:
    """Why commands can't be confined here; None if they can."""
    return in_use().probe()


def confine(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    """The command line that runs `argv` confined."""
    return in_use().wrap(policy, argv, cwd)
