"""The back end that turns a policy into mounts."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from sandbox.confinement.policy import Policy, Rule, enclosing

NAME = "bubblewrap"
# Root keeps its capabilities, and with them the power to unmount, unless they are dropped.
_ISOLATION = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
_PROBE_SECONDS = 20


def probe() -> str | None:
    """Why commands can't be confined here, and what to do about it; None if they can."""
    if sys.platform != "linux":
        return "Confinement needs Linux and bubblewrap. Run sidebranch on Linux to have it."
    program = shutil.which("bwrap")
    if program is None:
        return "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    return _try_out(program)


@lru_cache
def _try_out(program: str) -> str | None:
    try:
        trial = subprocess.run(
            [program, *_ISOLATION, "--tmpfs", "/tmp", "--chdir", "/", "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap could not be run: {error}. Install it again."
    if trial.returncode == 0:
        return None
    reason = trial.stderr.decode(errors="replace").strip()[-300:].rstrip(".")
    return (
        f"bubblewrap can't start a sandbox here: {reason or f'exit status {trial.returncode}'}."
        " Allow unprivileged user namespaces, in the container's or AppArmor's profile."
    )


def wrap(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    options, seals = list(_ISOLATION), []
    if policy.has_terminal:
        options.remove("--new-session")
    mounts = policy.rules(argv[:1])
    mounts = _anchors(mounts) | mounts
    for path in sorted(mounts, key=lambda each: each.parts):
        kind, source = mounts[path]
        if kind == "temporary":
            options += ["--tmpfs", str(path)]
        elif kind == "hidden" and path.is_dir():
            options += ["--tmpfs", str(path)]
            seals += ["--remount-ro", str(path)]  # last, as mounts inside it need folders
        elif kind == "hidden":
            options += ["--ro-bind", os.devnull, str(path)]
        else:
            options += ["--bind" if kind == "write" else "--ro-bind", str(source), str(path)]
    return ["bwrap", *options, *seals, "--chdir", str(cwd), "--", *argv]


def _anchors(mounts: Mapping[Path, Rule]) -> dict[Path, Rule]:
    """Mounts for the writable folders above a read-only path: a mount can't be renamed away."""
    anchors: dict[Path, Rule] = {}
    for path, mount in mounts.items():
        outer = enclosing(path, mounts)
        if mount.kind != "write" and outer and mounts[outer] == Rule("write", outer):
            between = path.parents[: path.parents.index(outer)]
            anchors |= {folder: Rule("write", folder) for folder in between}
    return anchors
