"""One worktree made ahead of need for each large repository, since a checkout is slow there.

A spare is a detached worktree `KEY`, in which no job has run, and a note `KEY.ready` of the
settings that it was checked out under. Whoever holds `KEY.lock` may touch either.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sandbox.git.index import count_entries
from sandbox.git.registry import (
    Worktree,
    move,
    register,
    source_git_dir,
    write_line,
)
from sandbox.git.repository import Repository
from sandbox.system.deletion import disk_usage
from sandbox.system.locks import locked, try_acquire
from sandbox.worktree.delete import RemovalRefused, delete_worktree
from sandbox.worktree.reuse import (
    CheckoutSettings,
    check_out_again,
    checks_out_alike,
    is_untouched,
    put_to_rest,
)
from sandbox.worktree.write_files import check_out

LEAST_FILES = 2000
MOST_BYTES = 2 << 30
MOST_SPARES = 3
LEAST_FREE_BYTES = 2 * MOST_BYTES


class _Note(NamedTuple):
    repository: str
    commit: str
    digest: str
    folder_times: dict[str, int]


@dataclass(frozen=True)
class _Spare:
    worktree: Worktree
    note: Path
    lock: Path
    refusal: Path  # there while the repository is too large to have one

    @classmethod
    def of(cls, repository: Repository, spares: Path) -> "_Spare":
        path = spares / hashlib.sha256(os.fsencode(repository.common_dir)).hexdigest()[:16]
        beside = [path.with_suffix(suffix) for suffix in (".ready", ".lock", ".too-large")]
        return cls(Worktree(repository, path), *beside)

    @contextmanager
    def taken(self) -> Iterator[bool]:
        """Whether we have it. No job waits: a checkout of its own is as quick."""
        lock = try_acquire(self.lock)
        try:
            yield lock is not None
        finally:
            if lock is not None:
                os.close(lock)

    def read_note(self) -> _Note | None:
        with suppress(OSError, ValueError, TypeError):
            return _Note(**json.loads(self.note.read_bytes()))
        return None

    def remove(self) -> None:
        self.note.unlink(missing_ok=True)
        delete_worktree(self.worktree, self.worktree.path.parent.parent)


def reserve_spare(repository: Repository, spares: Path, source: Path) -> int | None:
    """If a spare is wanted, the lock that `refill_spare` needs. It runs no git."""
    spare = _Spare.of(repository, spares)
    is_large = count_entries(source_git_dir(repository, source)) >= LEAST_FILES
    if not is_large or any(map(Path.exists, (source / ".gitmodules", spare.note, spare.refusal))):
        return None
    spares.mkdir(0o700, parents=True, exist_ok=True)
    return try_acquire(spare.lock)


def refill_spare(repository: Repository, spares: Path, commit: str, source: Path | None) -> None:
    """Make the spare, unless there is one or no room for it. It takes over a second."""
    spare = _Spare.of(repository, spares)
    with suppress(RemovalRefused):
        if spare.note.exists() or shutil.disk_usage(spares).free < LEAST_FREE_BYTES:
            return
        spare.remove()  # what an interrupted refill left
        try:
            _fill(spare, commit, source)
        finally:
            if not spare.note.exists():
                spare.remove()
    _evict(spares)


def _fill(spare: _Spare, commit: str, source: Path | None) -> None:
    worktree = spare.worktree
    repository = worktree.repository
    if repository.git.text("ls-tree", commit, ".gitmodules"):
        return
    settings = CheckoutSettings.read(repository, source)
    register(worktree, commit, source)
    check_out(worktree, commit)
    if disk_usage(worktree.path) > MOST_BYTES:
        spare.refusal.touch()
        return
    note = _Note(str(repository.common_dir), commit, settings.digest, put_to_rest(worktree))
    write_line(spare.note, json.dumps(note._asdict()))


def claim_spare(worktree: Worktree, spares: Path, commit: str, source: Path | None) -> bool:
    """Make the worktree out of the spare, if checking `commit` out there equals a new one."""
    repository = worktree.repository
    spare = _Spare.of(repository, spares)
    if not spare.note.exists():
        return False
    with spare.taken() as ours:
        if not ours or not spare.note.exists() or spare.worktree.lock_reason is not None:
            return False
        note, settings = spare.read_note(), CheckoutSettings.read(repository, source)
        if not (note and note.digest == settings.digest and _is_usable(spare, note, commit)):
            with suppress(RemovalRefused):
                spare.remove()
            return False
        spare.note.unlink()
        move(spare.worktree, worktree.path)
    check_out_again(worktree, commit, settings)
    return True


def _is_usable(spare: _Spare, note: _Note, commit: str) -> bool:
    # Its commit may be on no branch, but a worktree's HEAD keeps it through `git gc`.
    repository = spare.worktree.repository
    return is_untouched(note.folder_times) and checks_out_alike(repository, note.commit, commit)


def remove_spares(repository: Repository, spares: Path, *, dry_run: bool = False) -> int:
    """Remove the repository's spare, also one that is on its way, and return its bytes."""
    spare = _Spare.of(repository, spares)
    if not spare.lock.exists():
        return 0
    with locked(spare.lock):
        if spare.worktree.lock_reason is not None:
            return 0
        size = disk_usage(spare.worktree.path)
        if not dry_run:
            spare.refusal.unlink(missing_ok=True)
            spare.remove()
    return size


def _evict(spares: Path) -> None:
    """Keep only the spares that were made last."""
    with suppress(FileNotFoundError):  # one was claimed just now, which makes room
        notes = sorted(spares.glob("*.ready"), key=lambda note: note.stat().st_mtime_ns)
        for note in notes[:-MOST_SPARES]:
            with suppress(ValueError, RemovalRefused):
                owner = Repository(Path(json.loads(note.read_bytes())["repository"]))
                spare = _Spare.of(owner, spares)
                with spare.taken() as ours:
                    if ours:
                        spare.remove()
