"""What a folder holds besides tracked files, and taking away all that has come since.

A file's change time can't be set back, so one moment and one digest stand for any number of files.
"""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from sandbox.system.deletion import delete_folder
from sandbox.system.paths import walk


class Inventory(NamedTuple):
    folders: list[str]
    newest_ns: int
    digest: str
    size: int


def take_inventory(root: Path, tracked: Collection[str]) -> Inventory:
    """Record all below `root` except `tracked`, the files and folders that git can restore."""
    found = dict(_untracked(root, frozenset(tracked)))
    files = {path: each for path, each in found.items() if not stat.S_ISDIR(each.st_mode)}
    return Inventory(
        folders=sorted(found.keys() - files.keys()),
        newest_ns=max((each.st_ctime_ns for each in files.values()), default=0),
        digest=_digest(found),
        size=sum(each.st_blocks * 512 for each in found.values()),
    )


def clear_all_else(
    root: Path,
    inventory: Inventory,
    tracked: Collection[str],
    no_longer_tracked: Collection[str] = (),
) -> bool:
    """Delete what is neither tracked nor in the inventory, and return whether that is intact."""
    folders, gone, kept = set(inventory.folders), set(no_longer_tracked), {}
    for path, found in _untracked(root, frozenset(tracked)):
        if stat.S_ISDIR(found.st_mode) and path not in folders:
            delete_folder(root / path)
        elif stat.S_ISDIR(found.st_mode) or not (
            path in gone or found.st_ctime_ns > inventory.newest_ns
        ):
            kept[path] = found
        else:
            os.unlink(root / path)
    return _digest(kept) == inventory.digest


def _untracked(root: Path, tracked: frozenset[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path, entry in walk(root):
        if isinstance(entry, OSError):
            raise entry
        if path not in tracked and path != ".git":
            yield path, entry.stat(follow_symlinks=False)


def _digest(found: dict[str, os.stat_result]) -> str:
    lines = (
        f"{path} {each.st_mode} {0 if stat.S_ISDIR(each.st_mode) else each.st_ctime_ns}"
        for path, each in found.items()
    )
    return hashlib.sha256(os.fsencode("\0".join(sorted(lines)))).hexdigest()
