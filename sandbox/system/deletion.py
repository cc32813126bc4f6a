"""Deleting folders: at once, or later from a trash."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from sandbox.system.locks import locked
from sandbox.system.paths import first_non_folder, is_folder


def trash_folder(root: Path) -> Path:
    return root / "_trash"


def disk_usage(path: Path, since: float = 0) -> int:
    """Return the bytes in a folder that were written `since`. It follows no link."""
    total, folders = 0, [] if path.is_symlink() else [str(path)]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if found.st_ctime >= since:  # then empty files count too: they fill a disk
                        total += max(found.st_blocks * 512, 4096 if since else 0)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
    return total


def delete_folder(path: Path) -> None:
    """Delete as much of the folder as can be deleted."""
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path) and not os.path.islink(path):
        # Read-only folders, as Go leaves them, or more levels than Python will go down.
        for command in (("chmod", "-R", "u+rwX"), ("rm", "-rf")):
            subprocess.run([*command, path.absolute()], capture_output=True, check=False)


def delete_below(root: Path, path: str) -> None:
    """Delete a file or folder, unless a link is on the way to it."""
    path = path.rstrip("/")
    if first_non_folder(root, path) != path:
        return
    if is_folder(root / path):
        delete_folder(root / path)
    else:
        (root / path).unlink(missing_ok=True)


def empty_trash(root: Path) -> None:
    """Delete the folders that were put in the trash of `root`."""
    trash = trash_folder(root)
    if is_folder(trash):
        with locked(trash):
            for folder in trash.iterdir():
                delete_folder(folder)
