"""Which files in a shared home are settings, and how long a command's change to one lasts.

A setting is a file that hides one of the user's, or lies loose at the top. It goes once nobody
uses the layer. What setup wrote comes back, since a job may begin long after its setup ran.
"""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked
from sandbox.system.paths import is_folder, stamp

_LEVELS = 4  # settings lie near the top, and below are caches of any size
_LARGEST_KEPT = 1 << 20
_OPAQUE = "user.overlay.opaque"


class _Kept(NamedTuple):
    mode: int
    content: str  # or where the link leads
    users: str  # the stamp of the file that it hid


def tidy(shared: Path, setup: str | None = None) -> None:
    """While nobody uses it: keep what was downloaded, and what this `setup` wrote."""
    upper = shared / "upper"
    for path, found, _ in _settings(upper, showing_folders=True):
        with suppress(OSError):
            if stat.S_ISDIR(found.st_mode):
                delete_folder(upper / path)
            else:
                os.unlink(upper / path)
    for path, kept in _read(shared, setup).items():
        place = upper.resolve() / path
        if kept.users == str(stamp(Path.home() / path)) and place.resolve() == place:
            with suppress(OSError):
                place.parent.mkdir(parents=True, exist_ok=True)
                if stat.S_ISLNK(kept.mode):
                    place.symlink_to(kept.content)
                else:
                    place.write_bytes(os.fsencode(kept.content))
                    place.chmod(kept.mode & 0o777)


@contextmanager
def keeping_settings(shared: Path, setup: str) -> Iterator[None]:
    """Around the command `setup`."""
    upper = shared / "upper"
    before = {path: found.st_ctime_ns for path, found, _ in _settings(upper)}
    yield
    written = {}
    for path, found, folder in _settings(upper):
        if before.get(path) != found.st_ctime_ns and found.st_size <= _LARGEST_KEPT:
            with suppress(OSError):
                if (content := _content(os.path.basename(path), found, folder)) is not None:
                    written[path] = _Kept(found.st_mode, content, str(stamp(Path.home() / path)))
    if written:
        with locked(shared / "lock"):
            files = _read(shared, setup) | written
            (shared / "from-setup").write_text(json.dumps({setup: files}), encoding="ascii")


def _content(name: str, found: os.stat_result, folder: int) -> str | None:
    if stat.S_ISLNK(found.st_mode):
        return os.readlink(name, dir_fd=folder)
    if not stat.S_ISREG(found.st_mode):
        return None
    with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return os.fsdecode(file.read(_LARGEST_KEPT) or b"")


def _read(shared: Path, setup: str | None) -> dict[str, _Kept]:
    try:
        files = json.loads((shared / "from-setup").read_bytes()).get(setup, {})
    except (FileNotFoundError, ValueError):
        return {}
    return {path: _Kept(*each) for path, each in files.items()}


def _settings(
    upper: Path, *, showing_folders: bool = False
) -> Iterator[tuple[str, os.stat_result, int]]:
    """Each with its folder's descriptor, as a running job could put a link in a folder's place.

    With `showing_folders`, the user's folders that a job has made anew show their files again.
    """
    home = Path.home()
    for top, folders, files, descriptor in os.fwalk(upper) if upper.exists() else ():
        folder, names = Path(top).relative_to(upper), [*folders, *files]
        folders.clear()
        if showing_folders:
            with suppress(OSError):
                os.removexattr(descriptor, _OPAQUE)
        for name in names:
            try:
                path, found = folder / name, os.lstat(name, dir_fd=descriptor)
            except OSError:
                continue
            is_file = not stat.S_ISDIR(found.st_mode)
            # An empty one is mostly a mount point, which the next start would make again.
            is_loose = is_file and str(folder) in (".", ".config") and found.st_size
            if not is_file and is_folder(home / path):
                folders += [name] * (len(path.parts) < _LEVELS)
            elif is_loose or os.path.lexists(home / path):
                yield str(path), found, descriptor
