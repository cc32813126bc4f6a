"""Locks that the kernel releases when their last holder dies, so none is ever stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


def acquire(path: Path, *, wait: bool = True) -> int:
    """Lock the file, and return a descriptor that a child may inherit. A holder may delete it."""
    while True:
        with ExitStack() as cleanup:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.fstat(descriptor).st_nlink:  # else the last holder deleted it as we waited
                cleanup.pop_all()
                return descriptor


def acquire_shared(path: Path) -> int:
    """Take a lock that many may hold at once, and that keeps out `acquire`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def try_acquire(path: Path) -> int | None:
    """Lock the file, or return None if another holds the lock."""
    try:
        return acquire(path, wait=False)
    except BlockingIOError:
        return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on a file or folder. Not re-entrant; it also keeps other threads out."""
    # NFS gives an exclusive lock only on a file that is open for writing.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        # Shared, so that two who ask at once do not take each other for the holder.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
