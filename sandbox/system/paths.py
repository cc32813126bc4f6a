"""Inspecting files without following links, and writing them safely."""

import fcntl
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

Stamp = tuple[int, int, int, int]


def is_disk_full(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    disk = os.statvfs(folder)  # some have no limit on the number of files
    return disk.f_bavail * disk.f_frsize < 2 << 20 or (disk.f_files > 0 and disk.f_favail < 128)


def stamp(path: Path) -> Stamp | None:
    """Return a value that changes when the file does, but not on a rename. None if missing."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns


def move_if_free(source: Path, destination: Path) -> bool:
    """Rename a file or link without overwriting. Return False if the destination exists."""
    try:
        os.link(source, destination, follow_symlinks=False)
    except OSError:  # the place is taken, or the file system has no hard links
        if stamp(destination):
            return False
        os.rename(source, destination)
    else:
        source.unlink()
    return True


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with a file that only its owner can read. Readers never see a part of it."""
    descriptor, draft = tempfile.mkstemp(prefix=".", suffix=".draft", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def parents_of(path: str) -> list[str]:
    """Return the parent folders of a relative path, outermost first."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    return list(accumulate(names[:-1], "{}/{}".format))


def is_folder(path: Path) -> bool:
    found = stamp(path)
    return found is not None and stat.S_ISDIR(found[0])


def file_stamp(root: Path, path: str) -> Stamp | None:
    """Return the stamp of a file or link, or None if it is neither or a parent is a link."""
    found = stamp(root / path)
    if found is None or not (stat.S_ISREG(found[0]) or stat.S_ISLNK(found[0])):
        return None
    return found if all(is_folder(root / parent) for parent in parents_of(path)) else None


def first_non_folder(root: Path, path: str) -> str:
    """Return the first parent of `path` that is not a folder, or else `path` itself."""
    return next((each for each in parents_of(path) if not is_folder(root / each)), path)


def walk(
    root: Path, top: str = "", skip: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[str, os.DirEntry[str] | OSError]]:
    """Yield every entry below `top` with its path from `root`, or a folder's error if it is closed.

    It does not enter `.git`, or a folder for which `skip` is true.
    """
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            os.stat(os.path.join(root, folder, "."))  # it may be listed, and yet not entered
            entries = list(os.scandir(os.path.join(root, folder)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            yield folder, error
            continue
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            yield path, entry
            if entry.is_dir(follow_symlinks=False) and entry.name != ".git" and not skip(path):
                folders.append(path)


def sync(paths: Iterable[Path]) -> None:
    """Flush these files and their folders to disk. Missing ones are skipped."""
    files = list(paths)
    for path in (*files, *{path.parent for path in files}):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if not path.is_symlink():
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    os.fsync(descriptor)
                    if hasattr(fcntl, "F_FULLFSYNC") and path.is_dir():
                        with suppress(OSError):  # macOS leaves all of it in the drive's cache
                            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                finally:
                    os.close(descriptor)
