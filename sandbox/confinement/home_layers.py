"""A home folder that one checkout's commands can write, while the user's stays as it is.

The home is an overlay of four layers. The higher one wins:

    own/upper    what this checkout's commands wrote
    a mask       takes away what the policy hides
    the home     the user's files, as they are when the command starts
    downloads    a read-only folder that many checkouts share

It is mounted in a namespace of its own for each command, so it needs no daemon.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from sandbox.confinement.home_mounts import mount_home
from sandbox.confinement.namespaces import find_nsenter, opened_in_fork
from sandbox.confinement.policy import HomeView, Policy
from sandbox.system.deletion import delete_folder

_OPAQUE = "user.overlay.opaque"  # on a folder that hides all below it


class NoLayers(Exception):
    """The home can't be overlaid here. The message says why."""


@contextmanager
def layered_home(policy: Policy, own: Path, downloads: Path) -> Iterator[HomeView]:
    """Mount the overlay for the block. No command may be able to write to `own` directly."""
    home = Path.home().resolve()
    if not (home.name and home.is_dir()):
        raise NoLayers(f"{home} is no home folder")
    if any(map(home.is_relative_to, (*policy.writable, *policy.readable, *policy.hidden))):
        raise NoLayers(f"{home} is as a whole in `writable`, a checkout or the state folder")
    masked = _maskable(policy, home)
    upper, work = own / "upper", own / "work"
    with ExitStack() as held:
        delete_folder(work)  # left by a crash
        held.callback(delete_folder, work)
        try:
            find_nsenter()
            upper.mkdir(0o700, exist_ok=True)
            _drop_outdated(upper, home)
            names = [str(path.relative_to(home)) for path in masked]
            mount = partial(mount_home, str(home), str(downloads), str(upper), str(work), names)
            namespaces = opened_in_fork(mount)
        except OSError as error:
            raise NoLayers(str(error)) from error
        for each in namespaces:
            held.callback(os.close, each)
        users, mounts = namespaces
        yield HomeView(home, work / "view", {"user": users, "mount": mounts}, masked)


def _maskable(policy: Policy, home: Path) -> frozenset[Path]:
    """Return the hidden paths that lie directly in the overlay, with nothing to show in them."""
    rules = policy.rules()
    rules.pop(home, None)
    shown = [path for path, rule in rules.items() if rule.kind != "hidden"]
    shown += (destination for _, destination, _ in policy.binds)
    ways = {each for path in shown for each in (path, *path.parents)}
    inside = f"{home}/"
    mounted = tuple(f"{path}/" for path in rules if str(path).startswith(inside))
    names = {path: str(path) for path in rules.keys() - ways}
    return frozenset(
        path
        for path, name in names.items()
        if name.startswith(inside) and not name.startswith(mounted)
    )


def _drop_outdated(upper: Path, home: Path) -> None:
    """Delete what hides a file that the user has changed since, so that theirs wins."""
    for entry in list(os.scandir(upper)):
        with suppress(OSError):  # mostly, the user has no such file
            ours, users = entry.stat(follow_symlinks=False), (home / entry.name).lstat()
            if stat.S_ISDIR(ours.st_mode) and stat.S_ISDIR(users.st_mode):
                if _OPAQUE in os.listxattr(entry):
                    os.removexattr(entry, _OPAQUE)
                _drop_outdated(Path(entry), home / entry.name)
            elif users.st_ctime_ns > ours.st_ctime_ns:
                delete_folder(Path(entry)) if stat.S_ISDIR(ours.st_mode) else os.unlink(entry)
