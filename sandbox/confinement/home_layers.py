"""A home folder that commands can write, and that leaves the user's as it is.

What they write goes to a layer that many share, but for `startup_paths`, which go to a layer of
the caller's own. A mount lasts while a process holds its namespace, so it needs no daemon.

    shared/upper, work, view   the overlay's folders, and where it is mounted
    shared/holders/NAME        locked by a process that holds the mount; says where to find it
    shared/from-setup          see `home_settings`
    own/upper, work            the same folders for each start-up path
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from sandbox.confinement.home_mounts import mount_home
from sandbox.confinement.namespaces import opened_in_fork
from sandbox.confinement.policy import HomeView, Policy, git_settings
from sandbox.confinement.startup_paths import resolver, startup_paths
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import acquire, is_held, locked

# bash reads only the first of these that exists, so an empty stand-in would hide the next.
_STAND_INS = {".bash_profile": b". ~/.bash_login\n", ".bash_login": b". ~/.profile\n"}


class NoLayers(Exception):
    """Why the home can't be overlaid here."""


@contextmanager
def layered_home(policy: Policy, shared: Path, own: Path) -> Iterator[HomeView]:
    """No command may be able to write to `shared` or `own` but through the view."""
    home = Path.home().resolve()
    if not (home.name and home.is_dir()):
        raise NoLayers(f"{home} is no home folder")
    if any(map(home.is_relative_to, (*policy.writable, *policy.readable, *policy.hidden))):
        raise NoLayers(f"{home} is as a whole in `writable`, a checkout or the state folder")
    if not (nsenter := shutil.which("nsenter") or shutil.which("nsenter", path=os.defpath)):
        raise NoLayers("nsenter is missing; util-linux has it")
    # Inside these, the policy shows the real thing or nothing.
    fixed = [os.path.realpath(each) for each in git_settings() if each.exists()]
    named = (*policy.writable, *policy.readable, *policy.hidden, *fixed)
    decided = tuple(f"{each}/" for each in named)
    paths = {
        path: kind
        for path, kind in startup_paths(home).items()
        if not f"{home}/{path}/".startswith(decided)
    }
    try:
        _prepare_own(home, own.resolve(), paths)
    except OSError as error:
        raise NoLayers(str(error)) from error
    for name in ("upper", "view", "holders"):
        (shared / name).mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        held.callback(delete_folder, own / "work")  # so that `own` changes only by a command
        with locked(shared / "lock"), ExitStack() as borrowed:
            if not (joined := _join(shared, borrowed)):
                delete_folder(shared / "work")
            mount = partial(mount_home, str(home), str(shared), joined, str(own), paths)
            try:
                namespaces = opened_in_fork(mount)
            except OSError as error:
                raise NoLayers(str(error)) from error
            for each in namespaces:
                held.callback(os.close, each)
            users, mounted, ours = (f"/proc/{os.getpid()}/fd/{each}" for each in namespaces)
            record = shared / "holders" / os.urandom(8).hex()
            held.callback(os.close, lock := acquire(record))
            os.write(lock, f"{users} {mounted} {os.stat(mounted).st_ino}".encode())
        try:
            entrance = (nsenter, "--preserve-credentials", f"--user={users}", f"--mount={ours}")
            yield HomeView(home, shared / "view", (*entrance, "--"))
        finally:
            with suppress(FileNotFoundError), locked(shared / "lock"):
                record.unlink()
                held.close()
                if not os.listdir(shared / "holders"):  # or the next start would have to
                    delete_folder(shared / "work")


def _join(shared: Path, borrowed: ExitStack) -> list[int]:
    """The namespaces of the mount, if a process has them."""
    is_mounted = False
    for record in (shared / "holders").iterdir():
        with suppress(OSError, ValueError):
            users, mounted, number = record.read_text(encoding="ascii").split()
            if os.stat(mounted).st_ino == int(number):
                found = []
                for each in (users, mounted):
                    found.append(os.open(each, os.O_RDONLY))
                    borrowed.callback(os.close, found[-1])
                if is_held(record):  # else its process id may be another's by now
                    return found
        if is_held(record):
            is_mounted = True
        else:
            record.unlink()
    if is_mounted:
        raise NoLayers("another job has it mounted, in a container that we can't enter")
    return []


def _prepare_own(home: Path, own: Path, paths: Mapping[str, bool]) -> None:
    """A file is copied, and again once the user has changed theirs."""
    delete_folder(own / "work")
    resolved = resolver()
    for path, holds_files in paths.items():
        real, ours = f"{home}/{path}", f"{own}/upper/{path}"
        if os.path.islink(real):
            continue
        is_made = os.path.exists(ours)
        if resolved(ours) != ours or (is_made and os.path.isdir(ours) != holds_files):
            raise NoLayers(f"{real} has changed its kind since the job last ran")
        if not os.path.isdir(folder := ours if holds_files else os.path.dirname(ours)):
            os.makedirs(folder, 0o700, exist_ok=True)
        if os.path.isfile(real):
            if not is_made or os.path.getctime(real) > os.path.getctime(ours):
                with suppress(FileNotFoundError):
                    os.unlink(ours)
                shutil.copy(real, ours)
        elif not (is_made or holds_files):
            with open(ours, "xb") as file:
                file.write(_STAND_INS.get(path, b""))
