"""The back end that turns a policy into mounts."""

import os
import shutil
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from sandbox.confinement.namespaces import entering
from sandbox.confinement.policy import Policy, Rule, enclosing

NAME = "bubblewrap"
WRAPPER: str | None = "bwrap"
HAS_NAMESPACES = True
REMEDY = "Allow unprivileged user namespaces, in the container's or AppArmor's profile."
# Root keeps its capabilities, and with them the power to unmount, unless they are dropped.
_ISOLATION = (
    *("--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-ipc"),
    *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
)
_MOST_REBUILT_ENTRIES = 64


def probe() -> str | None:
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    return None


def wrap(policy: Policy, argv: Sequence[str], cwd: Path) -> list[str]:
    mounts = policy.rules(argv[:1])
    for path in policy.home.masked if policy.home else ():
        if path in mounts and mounts[path].kind == "hidden":
            del mounts[path]
    mounts |= {
        destination.resolve(): Rule("write" if writable else "read", source)
        for source, destination, writable in policy.binds
    }
    mounts = _anchors(mounts) | mounts
    options, sealed = _root(policy.home.path if policy.home else Path("/"), mounts)
    options += [
        each for each in _ISOLATION if not (policy.has_terminal and each == "--new-session")
    ]
    for path in sorted(mounts, key=lambda each: each.parts):
        kind, source = mounts[path]
        if kind == "temporary" and policy.temporary:
            (shared := policy.temporary / str(path).replace("/", "_")).mkdir(exist_ok=True)
            options += ["--bind", str(shared), str(path)]
        elif kind == "temporary":
            options += ["--tmpfs", str(path)]
        elif kind == "hidden" and path.is_dir():
            options += ["--tmpfs", str(path)]
            sealed.append(path)  # last, as mounts inside it need folders
        elif kind == "hidden":
            options += ["--ro-bind", os.devnull, str(path)]
        elif kind != "write":
            options += ["--ro-bind-try", str(source), str(path)]
        elif path.is_relative_to("/dev") or path.is_char_device() or path.is_block_device():
            options += ["--dev-bind", str(source), str(path)]
        else:
            options += ["--bind", str(source), str(path)]
    options += [word for path in sealed for word in ("--remount-ro", str(path))]
    # By its full path, since a job may be able to write to a folder on its PATH.
    bwrap = os.path.abspath(shutil.which("bwrap") or "/usr/bin/bwrap")
    entrance = entering(
        {**(policy.network or {}), **(policy.home.namespaces if policy.home else {})}
    )
    return [*entrance, bwrap, *options, "--chdir", str(cwd), "--", *argv]


def _root(home: Path, mounts: Mapping[Path, Rule]) -> tuple[list[str], list[Path]]:
    """Return the options that show `/`, and the mounts that are still to be made read-only.

    In a user namespace root's folders are nobody's, and pipx distrusts a home below such. So the
    folders above `home` are made anew, around what they hold.
    """
    above = takewhile(
        lambda folder: folder not in mounts and _is_small(folder), reversed(home.parents)
    )
    rebuilt = list(above)
    if all(folder.stat().st_uid == os.geteuid() for folder in rebuilt):
        return ["--ro-bind", "/", "/"], []
    options = []
    for path in (each for folder in rebuilt for each in folder.iterdir()):
        if path.is_symlink():
            options += ["--symlink", os.readlink(path), str(path)]
        elif path not in (*rebuilt, *mounts, Path("/dev"), Path("/proc")):
            options += ["--ro-bind-try", str(path), str(path)]
    return options, [Path("/")]


def _is_small(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and len(os.listdir(folder)) <= _MOST_REBUILT_ENTRIES


def _anchors(mounts: Mapping[Path, Rule]) -> dict[Path, Rule]:
    """Return mounts for the writable folders above a read-only path, so that none is renamed."""
    anchors: dict[Path, Rule] = {}
    for path, mount in mounts.items():
        outer = enclosing(path, mounts)
        if mount.kind != "write" and outer and mounts[outer] == Rule("write", outer):
            between = path.parents[: path.parents.index(outer)]
            anchors |= {folder: Rule("write", folder) for folder in between}
    return anchors
