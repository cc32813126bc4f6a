"""A home folder that commands can write, and that leaves the user's as it is.

What they write goes to a layer that many share, but for `startup_paths`, which go to a layer of
the caller's own. A mount lasts while a process holds its namespace, so it needs no daemon.

    shared/upper, work, view   the overlay's folders, and where it is mounted
    shared/holders/NAME        locked by a process that holds the mount; says where to find it
    own/upper, work            the same folders for each start-up path
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sandbox.confinement.launch import program
from sandbox.confinement.policy import HomeView, Policy
from sandbox.confinement.startup_paths import startup_paths
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import acquire, is_held, locked
from sandbox.system.paths import is_folder

_TIDIED_LEVELS = 4  # settings lie near the top, and below are caches of any size
# bash reads only the first of these that exists, so an empty stand-in would hide the next.
_STAND_INS = {".bash_profile": ". ~/.bash_login\n", ".bash_login": ". ~/.profile\n"}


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
    rules = policy.rules()
    paths = {
        path.relative_to(home): kind
        for path, kind in startup_paths(home).items()
        if not any(each in rules for each in path.parents if home in each.parents)
    }
    _prepare_own(home, own, paths)
    for name in ("upper", "view", "holders"):
        (shared / name).mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as held:

        def hold(path: str) -> int:
            held.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            return descriptor

        with locked(shared / "lock"):
            joined = _join(shared, hold)
            if not joined:
                delete_folder(shared / "work")
            arguments = (home, shared, *(joined or ("-", "-")), own, *paths)
            users, mounted, ours = (
                f"/proc/{os.getpid()}/fd/{each}" for each in _mount(arguments, joined, hold)
            )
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


def _join(shared: Path, hold: Callable[[str], int]) -> list[int]:
    """The namespaces of the mount, if a process has them."""
    is_mounted = False
    for record in (shared / "holders").iterdir():
        with suppress(OSError, ValueError):
            users, mounted, number = record.read_text(encoding="ascii").split()
            if os.stat(mounted).st_ino == int(number):
                namespaces = [hold(users), hold(mounted)]
                if is_held(record):  # else its process id may be another's by now
                    return namespaces
        if is_held(record):
            is_mounted = True
        else:
            record.unlink()
    if is_mounted:
        raise NoLayers("another job has it mounted, in a container that we can't enter")
    return []


def _mount(
    arguments: tuple[object, ...], joined: list[int], hold: Callable[[str], int]
) -> list[int]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        program("mount_home", *arguments),
        cwd="/",
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        pass_fds=joined,
    ) as helper:
        assert helper.stdout and helper.stderr
        if not (numbers := helper.stdout.readline().split()):
            raise NoLayers(helper.stderr.read().decode(errors="replace").strip()[-300:])
        return [hold(f"/proc/{helper.pid}/fd/{int(each)}") for each in numbers]


def _prepare_own(home: Path, own: Path, paths: Mapping[Path, bool]) -> None:
    """A file is copied, and again once the user has changed theirs."""
    delete_folder(own / "work")
    for path, holds_files in paths.items():
        real, ours = home / path, own / "upper" / path
        if real.is_symlink():
            continue
        if os.path.realpath(ours) != str(ours) or (ours.exists() and ours.is_dir() != holds_files):
            raise NoLayers(f"{real} has changed its kind since the job last ran")
        (ours if holds_files else ours.parent).mkdir(0o700, parents=True, exist_ok=True)
        if real.is_file():
            if not ours.exists() or real.stat().st_ctime_ns > ours.stat().st_ctime_ns:
                ours.unlink(missing_ok=True)
                shutil.copy2(real, ours)
        elif not ours.exists():
            ours.write_text(_STAND_INS.get(str(path), ""), encoding="ascii")


def tidy(shared: Path) -> None:
    """While nobody uses it: keep what was downloaded, and drop what hides the user's own files."""
    home, upper = Path.home(), shared / "upper"
    folders = [Path()]
    for folder in folders:
        with suppress(OSError):
            if "user.overlay.opaque" in os.listxattr(upper / folder):
                os.removexattr(upper / folder, "user.overlay.opaque")
            for entry in list(os.scandir(upper / folder)):
                path = folder / entry.name
                if not entry.is_dir(follow_symlinks=False):
                    if str(folder) in (".", ".config") or os.path.lexists(home / path):
                        os.unlink(entry)
                elif not is_folder(home / path):
                    if os.path.lexists(home / path):
                        delete_folder(Path(entry))
                elif len(path.parts) < _TIDIED_LEVELS:
                    folders.append(path)
