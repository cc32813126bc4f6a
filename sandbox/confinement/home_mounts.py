"""Mounting a writable view of the home folder. It changes namespaces, so it runs in a fork."""

import os
import shutil
import stat
import struct
from collections.abc import Sequence
from pathlib import Path

from sandbox.confinement.namespaces import unshare
from sandbox.confinement.programs.kernel import call

_BIND_ALL = 0x1000 | 0x4000
_NO_SETUID_OR_DEVICES = 2 | 4
_MOUNT_SETATTR, _AT_CWD, _RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


def _mount_points() -> list[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        places = [line.split(b" ")[4] for line in table]
    for code in (b" ", b"\t", b"\n", b"\\"):
        places = [each.replace(b"\\%03o" % ord(code), code) for each in places]
    return [os.fsdecode(each) for each in places]


def _bind(source: str, place: str, *, read_only: bool = False) -> None:
    call("mount", source, place, None, _BIND_ALL, None)
    if read_only:
        attributes = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        call("syscall", _MOUNT_SETATTR, _AT_CWD, place, _RECURSIVE, attributes, len(attributes))


def _make_like(real: str, place: str, *, is_folder: bool) -> None:
    """Make `place` the same kind of entry as `real`, following no link that a job left there."""
    try:
        mode = os.lstat(place).st_mode
    except FileNotFoundError:
        mode = 0
    if os.path.islink(real):
        is_right = stat.S_ISLNK(mode) and os.readlink(place) == os.readlink(real)
    else:
        is_right = stat.S_ISDIR(mode) if is_folder else stat.S_ISREG(mode)
    if is_right:
        return
    if stat.S_ISDIR(mode):
        shutil.rmtree(place)
    elif mode:
        os.unlink(place)
    if os.path.islink(real):
        os.symlink(os.readlink(real), place)
    elif is_folder:
        os.mkdir(place)
    else:
        os.close(os.open(place, os.O_CREAT | os.O_EXCL, 0o600))


def _overlay(lower: Sequence[str], view: str, upper: str | None = None, work: str = "") -> None:
    """Mount an overlay at `view`. Without `upper` it is read-only."""
    if upper:
        os.makedirs(work)
    # By descriptor, as a path may hold the characters that divide the options.
    folders = [os.open(each, os.O_PATH) for each in (*lower, *([upper, work] if upper else []))]
    names = [f"/proc/self/fd/{each}" for each in folders]
    options = f"userxattr,lowerdir={':'.join(names[: len(lower)])}"
    if upper:  # without `volatile`, each command's end would wait until the whole disk is synced
        options += f",volatile,upperdir={names[-2]},workdir={names[-1]}"
    call("mount", "overlay", view, "overlay", _NO_SETUID_OR_DEVICES, options)
    for each in folders:  # a home may need hundreds of overlays
        os.close(each)
    if upper:
        os.chmod(f"{work}/work", 0o700)  # so that it can be deleted


def _cover(layers: Sequence[str], upper: str, work: str, view: str, mounts: list[str]) -> None:
    """Overlay a folder. One with a mount below it can't be, so there each entry is."""
    _, real, shared = layers
    if not any(each.startswith(f"{real}/") for each in mounts):
        return _overlay(list(filter(os.path.isdir, layers)), view, upper, work)
    _bind(upper, view)
    downloaded = os.listdir(shared) if os.path.isdir(shared) else []
    for name in {*os.listdir(real), *downloaded}:
        mask, path, below, above, scratch, place = (
            f"{each}/{name}" for each in (*layers, upper, work, view)
        )
        shown = path if os.path.lexists(path) else below
        # A mount whose server has gone is listed, and does not exist.
        if Path(mask).is_char_device() or not os.path.lexists(shown):
            continue
        is_folder = stat.S_ISDIR(os.lstat(shown).st_mode)
        _make_like(shown, above, is_folder=is_folder)
        if is_folder:
            try:
                _cover((mask, path, below), above, scratch, place, mounts)
            except OSError:
                if path not in mounts or os.path.exists(mask):
                    raise
                _bind(path, place, read_only=True)  # not every file system can be overlaid
        elif not os.path.islink(shown):
            _bind(shown, place, read_only=True)


def _mask(home: str, mask: str, names: Sequence[str]) -> None:
    """Fill a layer with whiteouts, which cost far less than a mount for each name."""
    call("mount", "tmpfs", mask, "tmpfs", 0, None)
    for name in names:
        for folder in reversed(Path(name).parents[:-1]):
            (mask / folder).mkdir(stat.S_IMODE((home / folder).stat().st_mode), exist_ok=True)
        os.mknod(f"{mask}/{name}", stat.S_IFCHR)


def mount_home(home: str, downloads: str, upper: str, work: str, masked: list[str]) -> list[int]:
    """Mount the overlay at `work`/view, and return its user and mount namespaces."""
    view, shared, mask, mounts = (
        f"{work}/view",
        f"{work}/downloads",
        f"{work}/mask",
        _mount_points(),
    )
    for folder in (view, shared, mask):
        os.makedirs(folder)
    namespaces = unshare("mount")
    _mask(home, mask, masked)
    # One lower layer may not lie inside another, as `downloads` does in the home. Its mount may.
    _overlay([downloads, view], shared)
    _cover((mask, home, shared), upper, f"{work}/layers", view, mounts)
    return namespaces
