"""The pool: worktrees that belong to no job, each with a note and a lock in the state folder.

No job's work is ever in a worktree that has a note. One whose note has no `state`, and whose lock
is free, was left half made or half used, and is removed.
"""

import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.models import Model
from orchestrator.jobs.records import CheckoutSpec, JobRecord
from orchestrator.jobs.teardown import run_teardown
from orchestrator.jobs.workspace import jobs_folder, side_folders
from sandbox.git.pins import Pins
from sandbox.git.registry import HiddenHead, Worktree
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import committed_part
from sandbox.system.deletion import delete_folder, disk_usage
from sandbox.system.locks import acquire, is_held, try_acquire
from sandbox.system.paths import stamp, write_atomically
from sandbox.worktree.delete import RemovalRefused, delete_worktree
from sandbox.worktree.reuse import Inventory

_MOST_REPOSITORIES = 3


class SetupReads(Model):
    """The tracked files that setup opened, and the folders that it listed."""

    opened: list[str]
    listed: list[str]


class SetupState(Model):
    """A record of one setup: what it ran with, what it read, and what it left."""

    command: str | None
    tools_digest: str
    included_digest: str
    at: datetime
    reads: SetupReads | None  # None where that could not be recorded
    has_built: bool
    files: str  # the tree that it left, which differs from the commit in `written`
    written: list[str]
    ignored: list[str]
    made: Inventory  # in the worktree
    installed: Inventory  # in the checkout's environment
    git_digest: str


class PoolState(Model):
    """A checkout of `commit`. Without `setup`, it has only the tracked files."""

    commit: str
    checkout_digest: str
    setup: SetupState | None = None
    folder_times: dict[str, int] = {}


class PoolNote(Model):
    common_dir: Path
    worktree: Path
    worktree_root: Path
    was_leased: bool = False  # it has run a job's code, so no job may take it
    state: PoolState | None = None


def pool_folder(home: Home, repository: Repository) -> Path:
    return home.root / "spares" / home.caches(repository.common_dir).name


@dataclass
class PoolEntry:
    """A pooled checkout. Acquire it before changing it, and use it as a context manager then.

    If it has no state when the block ends, it is removed.
    """

    home: Home
    note: PoolNote
    note_file: Path
    lock: int = -1

    @classmethod
    def new(cls, home: Home, spec: CheckoutSpec) -> "PoolEntry":
        """Add an entry whose worktree is still to be made."""
        name = f"work-{secrets.token_hex(4)}"
        path = jobs_folder(spec.worktree_root, spec.repository) / name
        note = PoolNote(common_dir=spec.common_dir, worktree=path, worktree_root=spec.worktree_root)
        file = home.folder("spares", pool_folder(home, spec.repository).name) / f"{name}.json"
        entry = cls(home, note, file, acquire(file.with_suffix(".lock")))
        entry.save(None)
        # Tools record this folder's path, so it stays when a job takes the checkout.
        (home.folder("data", name) / "environment").symlink_to(home.folder("environments", name))
        return entry

    def acquire(self) -> bool:
        """Take its lock. Return False if somebody has that, or has changed it since it was read."""
        if (lock := try_acquire(self.note_file.with_suffix(".lock"))) is None:
            return False
        if (present := _read_note(self.note_file)) == self.note:
            self.lock = lock
            return True
        if present is None:
            self.note_file.with_suffix(".lock").unlink()
        os.close(lock)
        return False

    @property
    def is_free(self) -> bool:
        is_locked = self.worktree.lock_reason is not None
        return not (is_locked or is_held(self.note_file.with_suffix(".lock")))

    @property
    def size(self) -> int:
        return disk_usage(self.worktree.path) + disk_usage(self.files.environment)

    def remove(self) -> None:
        """Remove it, unless somebody has it or a person has locked its worktree."""
        if self.worktree.lock_reason is None and self.acquire():
            with self:
                self.save(None)

    def __enter__(self) -> "PoolEntry":
        return self

    def __exit__(self, *_: object) -> None:
        # A person may have locked the worktree.
        with open(self.lock, "rb"), suppress(RemovalRefused):
            if self.note.state is None and self.note_file.exists():
                run_teardown(self.home, self.name, self.worktree.path)
                delete_worktree(self.worktree, self.note.worktree_root)
                delete_folder(self.files.environment)
                self._forget()

    @property
    def name(self) -> str:
        return self.note_file.stem

    @property
    def worktree(self) -> Worktree:
        return Worktree(Repository(self.note.common_dir), self.note.worktree)

    @property
    def files(self) -> JobFiles:
        return self.home.job_files(self.name)

    def head_for(self, commit: str) -> HiddenHead:
        """Return the HEAD by which it can hold `commit`, with no ref to any uncommitted work."""
        repository = self.worktree.repository
        if (shown := committed_part(repository, commit)) != commit:
            Pins(repository, self.name).add(commit)
        return HiddenHead(shown, commit)

    def save(self, state: PoolState | None) -> None:
        self.note.state = state
        write_atomically(self.note_file, json.dumps(self.note.model_dump(), default=str).encode())

    def hand_over(self, files: JobFiles) -> None:
        """Give the worktree to a job, with all that setup left beside it."""
        if self.files.root.exists():
            delete_folder(files.environment)
            for name in (self.files.included.name, self.files.teardown.name, "environment", "tmp"):
                with suppress(FileNotFoundError):
                    (self.files.root / name).replace(files.root / name)
        self._forget()

    def _forget(self) -> None:
        private_git, _ = side_folders(self.note.worktree_root, self.name)
        for folder in (self.files.temporary, self.files.root, private_git):
            delete_folder(folder)
        if (pins := Pins(self.worktree.repository, self.name)).has_record:
            pins.drop()
        self.note_file.unlink()
        self.note_file.with_suffix(".lock").unlink(missing_ok=True)


def _read_note(file: Path) -> PoolNote | None:
    try:
        return PoolNote.model_validate(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None


def pool_entries(home: Home, folder: Path) -> list[PoolEntry]:
    """Return the entries in a pool's folder, newest first. It takes no lock."""
    files = _newest_first(folder.glob("*.json"))
    return [PoolEntry(home, note, file) for file in files if (note := _read_note(file))]


def acquire_first(
    entries: Iterable[PoolEntry], is_wanted: Callable[[PoolEntry], bool]
) -> PoolEntry | None:
    return next((each for each in entries if is_wanted(each) and each.acquire()), None)


def _newest_first(paths: Iterable[Path]) -> list[Path]:
    times = {path: found[3] for path in paths if (found := stamp(path))}
    return sorted(times, key=times.__getitem__, reverse=True)


def finish_hand_over(home: Home, job: JobRecord) -> None:
    """Complete a hand-over that a crash cut short, or the pool would remove the job's worktree."""
    entries = pool_entries(home, pool_folder(home, job.repository)) if job.spare_name else []
    if entry := acquire_first(entries, lambda each: each.name == job.spare_name):
        with entry:
            entry.hand_over(home.job_files(job.id))


def empty_pool(home: Home, repository: Repository) -> None:
    for entry in pool_entries(home, pool_folder(home, repository)):
        entry.remove()


def stale_entries(home: Home) -> Iterator[PoolEntry]:
    """Yield the broken entries, and those of all but the repositories that were used last."""
    notes = _newest_first(home.root.glob("spares/*/*.json"))
    for rank, folder in enumerate(dict.fromkeys(each.parent for each in notes)):
        for entry in pool_entries(home, folder):
            is_broken = not (entry.note.state and entry.worktree.find_git_dir())
            if is_broken or rank >= _MOST_REPOSITORIES:
                yield entry


def sweep_pools(home: Home) -> None:
    for entry in stale_entries(home):
        entry.remove()
