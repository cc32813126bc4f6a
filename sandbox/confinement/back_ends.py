"""The ways to hold a command to a policy. Callers use this module, and none of them by name."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

from sandbox.confinement import bubblewrap, landlock, seatbelt
from sandbox.confinement.policy import Policy


class BackEnd(Hashable, Protocol):
    NAME: str
    WRAPPER: str | None
    """The name of the processes that stay between us and the command."""
    HAS_NAMESPACES: bool
    """Only then can it show one path at another, or hold a policy's `home` and `network`."""
    REMEDY: str
    """What to do if it fails its trial."""

    def probe(self) -> str | None:
        """Return what the back end lacks here and what to do about it, or None."""

    def wrap(self, policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]: ...


# The best comes first.
BACK_ENDS: list[BackEnd] = [seatbelt] if sys.platform == "darwin" else [bubblewrap, landlock]
_TRIAL_SECONDS = 20


def in_use() -> BackEnd:
    """Return the best back end that works. If none does, a command then fails to start."""
    return next((each for each in BACK_ENDS if _fault(each) is None), BACK_ENDS[0])


def probe(*, needs_namespaces: bool = False) -> str | None:
    """Return why commands can't be confined here, or None if they can."""
    fitting = [each for each in BACK_ENDS if needs_namespaces <= each.HAS_NAMESPACES]
    if any(_fault(each) is None for each in fitting):
        return None
    faults = dict.fromkeys(filter(None, map(_fault, fitting)))
    return " ".join(faults) or "That needs bubblewrap, on Linux."


def _fault(back_end: BackEnd) -> str | None:
    return back_end.probe() or _trial(back_end, os.environ.get("PATH"))


@cache
def _trial(back_end: BackEnd, _path: str | None) -> str | None:
    """Run a command that writes inside and outside its policy, and return what went wrong."""
    try:
        with tempfile.TemporaryDirectory(prefix="sidebranch-") as name:
            outside = Path(name).resolve()
            (inside := outside / "inside").mkdir()
            script = ["/bin/sh", "-c", "echo > file; echo > ../file"]
            argv = back_end.wrap(Policy((inside,), (outside,)), script, inside)
            trial = subprocess.run(
                argv, cwd=inside, input=b"", capture_output=True, timeout=_TRIAL_SECONDS
            )
            if (outside / "file").exists():
                reason = "it let a command write outside its folder"
            elif (inside / "file").exists():
                return None
            else:
                said = trial.stderr.decode(errors="replace").strip()[-300:].rstrip(".")
                reason = said or f"exit status {trial.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = "it did not finish" if isinstance(error, subprocess.TimeoutExpired) else str(error)
    return f"{back_end.NAME} can't confine a command here: {reason}. {back_end.REMEDY}"


def confine(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    """Return the command line that runs `argv` confined. Start it in `cwd`."""
    return in_use().wrap(policy, argv, cwd)
