"""Mounting a writable view of the home folder. It changes namespaces, so it runs in a fork."""

import os
import shutil
import stat
import struct
from collections.abc import Iterable, Sequence

from sandbox.confinement.namespaces import MOUNTS, USERS
from sandbox.confinement.programs.kernel import call

_BIND_ALL = 0x1000 | 0x4000
_NO_SETUID_OR_DEVICES = 2 | 4
_MOUNT_SETATTR, _AT_CWD, _RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


def _new_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", USERS | MOUNTS)
    except OSError as error:  # which may be ENOSPC, and read as a full disk
        raise OSError("this system allows us no user namespace of our own") from error
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())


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
    """Whatever an earlier job has left at `place`, no link of its making may be followed."""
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


def _overlay(real: str, upper: str, work: str, view: str) -> None:
    os.makedirs(work)
    # By descriptor, as a path may hold the characters that divide the options.
    folders = [os.open(each, os.O_PATH) for each in (real, upper, work)]
    options = "lowerdir={},upperdir={},workdir={}".format(*(f"/proc/self/fd/{n}" for n in folders))
    # Without `volatile`, each job's end would wait until the whole disk is synced.
    call(
        "mount", "overlay", view, "overlay", _NO_SETUID_OR_DEVICES, f"{options},userxattr,volatile"
    )
    os.chmod(f"{work}/work", 0o700)  # so that it can be deleted
    for each in folders:
        os.close(each)


def _cover(real: str, upper: str, work: str, view: str, mounts: list[str]) -> None:
    """A folder with a mount below it can't be overlaid, so there its entries are, one by one."""
    if not any(each.startswith(f"{real}/") for each in mounts):
        return _overlay(real, upper, work, view)
    _bind(upper, view)
    for entry in list(os.scandir(real)):
        path, *places = (f"{each}/{entry.name}" for each in (real, upper, work, view))
        is_folder = entry.is_dir(follow_symlinks=False)
        if not os.path.lexists(path):  # as a mount whose server has gone
            continue
        _make_like(path, places[0], is_folder=is_folder)
        if is_folder and path in mounts:
            try:
                _cover(path, places[0], places[1], places[2], mounts)
            except OSError:  # not every file system can be overlaid
                _bind(path, places[2], read_only=True)
        elif is_folder:
            _cover(path, places[0], places[1], places[2], mounts)
        elif not entry.is_symlink():
            _bind(path, places[2], read_only=True)


def _make_own(home: str, view: str, own: str, path: str, mounts: list[str]) -> None:
    """`path` is relative. What its job has there, file or folder, lies ready in `own`."""
    upper, parts = f"{own}/upper/{path}", path.split("/")
    for depth in range(1, len(parts) + 1):
        part = "/".join(parts[:depth])
        is_folder = part != path or os.path.isdir(upper)
        _make_like(f"{home}/{part}", f"{view}/{part}", is_folder=is_folder)
    real, place = f"{home}/{path}", f"{view}/{path}"
    if os.path.islink(real):
        return
    if not os.path.isdir(real):
        return _bind(upper, place)
    try:
        _cover(real, upper, f"{own}/work/{os.urandom(4).hex()}", place, mounts)
    except OSError:
        _bind(real, place, read_only=True)


def mount_home(
    home: str, shared: str, joined: Sequence[int], own: str, paths: Iterable[str]
) -> list[int]:
    """Return descriptors of the user namespace, and of the shared and its own mount namespace.

    Two mounts of one layer miss each other's files. So `joined` are the first two of those, if
    `shared` is mounted already. Over each of `paths` in that view goes one that writes to `own`.
    """
    view, mounts = f"{shared}/view", _mount_points()
    if joined:
        call("setns", joined[0], USERS)
        call("setns", joined[1], MOUNTS)
    else:
        _new_namespaces()
        _cover(home, f"{shared}/upper", f"{shared}/work", view, mounts)
    held = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt")]
    call("unshare", MOUNTS)
    for path in paths:
        _make_own(home, view, own, path, mounts)
    return [*held, os.open("/proc/self/ns/mnt", os.O_RDONLY)]
