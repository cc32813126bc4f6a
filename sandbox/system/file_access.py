"""Learning from the kernel which files a command opens, and which folders it lists."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

_ACCESS, _OPEN, _OVERFLOW, _IS_FOLDER = 0x1, 0x20, 0x4000, 0x4000_0000
_EVENT = struct.Struct("iIII")


@dataclass
class Accesses:
    """Paths from the watched root. Unless it `is_complete`, any file may have been read."""

    opened: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    is_complete: bool = False


@contextmanager
def recording_access(root: Path, folders: Iterable[str]) -> Iterator[Accesses]:
    """Watch these folders below `root` with inotify. The result is filled in after the block."""
    accesses, libc = Accesses(), ctypes.CDLL(None)
    watcher = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
    if watcher < 0:
        yield accesses
        return
    with open(watcher, "rb"):
        watched = {
            libc.inotify_add_watch(watcher, os.fsencode(root / folder), _OPEN | _ACCESS): folder
            for folder in folders
            if (root / folder).is_dir()
        }
        yield accesses
        accesses.is_complete = -1 not in watched
        for watch, mask, name in _events(watcher):
            if mask & _OVERFLOW:
                accesses.is_complete = False
            elif name and not mask & _IS_FOLDER:
                accesses.opened.add(os.path.join(watched[watch], name))
            elif mask & _ACCESS and not name:
                accesses.listed.add(watched[watch])


def _events(watcher: int) -> Iterator[tuple[int, int, str]]:
    with suppress(BlockingIOError):
        while data := os.read(watcher, 1 << 16):
            end = 0
            while end < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, end)
                end += _EVENT.size + size
                yield watch, mask, os.fsdecode(data[end - size : end].rstrip(b"\0"))
