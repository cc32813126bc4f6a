"""Which worktrees are kept set up, who may touch one, and removing them.

Virtualenvs and build tools record their own path, so such a worktree never moves. Its note is in
the state folder, beside a lock. No job's work is ever in a worktree that has a note.
"""

import json
import secrets
import shutil
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.jobs.home import Home, JobFiles, write_private
from orchestrator.jobs.models import Model
from orchestrator.jobs.records import JobRecord, SetUp
from orchestrator.jobs.workspace import drop_traces, jobs_folder
from sandbox.git.registry import Worktree
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder, disk_usage
from sandbox.system.locks import is_held, locked, try_acquire
from sandbox.worktree.delete import RemovalRefused, delete_worktree
from sandbox.worktree.inventory import Inventory
from sandbox.worktree.spare import LEAST_FREE_BYTES, MOST_SPARES


class Ready(Model):
    """Setup turned `commit` into the tree `files`. The digests are of all else that it met."""

    commit: str
    files: str
    set_up: SetUp
    prepared_ignored: list[str]
    checkout_digest: str
    tools_digest: str
    included_digest: str
    made: Inventory
    installed: Inventory  # in its environment, outside the tree
    folder_times: dict[str, int] = {}


class Note(Model):
    common_dir: Path
    worktree: Path
    worktree_root: Path
    has_run_checks: bool = False  # and so a job's code: it is the warm place, and no spare
    ready: Ready | None = None  # None while it is made or changed


def notes_folder(home: Home, repository: Repository) -> Path:
    return home.root / "spares" / home.caches(repository.common_dir).name


@dataclass
class Place:
    """Whoever has one holds its lock."""

    home: Home
    note: Note

    @property
    def name(self) -> str:
        """Its commands run as a job with this id."""
        return self.note.worktree.name

    @property
    def worktree(self) -> Worktree:
        return Worktree(Repository(self.note.common_dir), self.note.worktree)

    @property
    def files(self) -> JobFiles:
        return self.home.job_files(self.name)

    @property
    def _note_file(self) -> Path:
        return notes_folder(self.home, self.worktree.repository) / f"{self.name}.json"

    def save(self, ready: Ready | None) -> None:
        self.note.ready, draft = ready, self._note_file.with_suffix(".draft")
        write_private(draft, json.dumps(self.note.model_dump(), default=str))
        draft.replace(self._note_file)

    def hand_over(self, files: JobFiles) -> None:
        """The worktree is a job's from now on, with all that setup left beside it."""
        if self.files.root.exists():
            delete_folder(files.environment)
            for name in (self.files.included.name, "environment", "tmp"):
                with suppress(FileNotFoundError):
                    (self.files.root / name).replace(files.root / name)
        self._forget()

    def remove(self) -> None:
        with suppress(RemovalRefused):  # a person has locked it
            self.save(None)
            delete_worktree(self.worktree, self.note.worktree_root)
            delete_folder(self.files.environment)
            self._forget()

    def _forget(self) -> None:
        drop_traces(self.home, self.worktree.repository, self.name, self.note.worktree_root)
        self._note_file.unlink()
        self._note_file.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def new_place(home: Home, job: JobRecord, *, for_checks: bool) -> Iterator[Place]:
    """Its worktree is still to be made. It is removed unless the block leaves it ready."""
    name = f"work-{secrets.token_hex(4)}"
    note = Note(
        common_dir=job.common_dir,
        worktree=jobs_folder(job.worktree_root, job.repository) / name,
        worktree_root=job.worktree_root,
        has_run_checks=for_checks,
    )
    folder = home.folder("spares", notes_folder(home, job.repository).name)
    place = Place(home, note)
    with locked(folder / f"{name}.lock"):
        place.save(None)
        try:
            (home.folder("data", name) / "environment").symlink_to(
                home.folder("environments", name)
            )
            yield place
        finally:
            if not note.ready and (folder / f"{name}.json").exists():
                place.remove()
    _evict(home)


def free_places(home: Home, repository: Repository) -> Generator[Place, None, None]:
    """Each that nobody else has, newest first. It is ours until the next is asked for."""
    yield from _free_places(home, notes_folder(home, repository))


def _free_places(home: Home, folder: Path) -> Iterator[Place]:
    for path in _newest_first(folder.glob("*.json")):
        if (lock := try_acquire(path.with_suffix(".lock"))) is not None:
            with open(lock, "rb"):
                try:
                    note = Note.model_validate(json.loads(path.read_bytes()))
                except (FileNotFoundError, ValueError):  # taken just now, or of a later release
                    path.with_suffix(".lock").unlink()
                else:
                    yield Place(home, note)


def _newest_first(paths: Iterator[Path]) -> list[Path]:
    times = {}
    for path in paths:
        with suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def finish_hand_over(home: Home, job: JobRecord) -> None:
    """After a crash. Left with its note, the job's worktree would be taken for a spare."""
    path = notes_folder(home, job.repository) / f"{job.spare_name}.json"
    if path.exists():
        with locked(path.with_suffix(".lock")), suppress(FileNotFoundError):
            note = Note.model_validate(json.loads(path.read_bytes()))
            Place(home, note).hand_over(home.job_files(job.id))


def has_room(job: JobRecord) -> bool:
    nearest = next(
        each for each in (job.worktree_root, *job.worktree_root.parents) if each.exists()
    )
    return shutil.disk_usage(nearest).free >= LEAST_FREE_BYTES


class Refill:
    """The files by which others know of, and stop, the process that makes a repository's spares."""

    def __init__(self, home: Home, repository: Repository) -> None:
        folder = notes_folder(home, repository)
        self.lock, self.stop = folder / "refill", folder / "stop"
        self.done = folder / "done"  # as old as the last refill
        self.given_up = folder / "given-up"  # holds the setup that failed, or made too much


def remove_places(home: Home, repository: Repository, *, dry_run: bool = False) -> int:
    """All but a warm place whose checks run now. Returns their bytes."""
    refill, size = Refill(home, repository), 0
    if not refill.lock.parent.exists():
        return 0
    if not dry_run:
        if is_held(refill.lock):
            refill.stop.touch()
        with locked(refill.lock):
            for path in (refill.stop, refill.done, refill.given_up):
                path.unlink(missing_ok=True)
    for place in free_places(home, repository):
        if place.worktree.lock_reason is None:
            size += disk_usage(place.worktree.path) + disk_usage(place.files.environment)
            if not dry_run:
                place.remove()
    return size


def _evict(home: Home) -> None:
    """Only the repositories that were used last keep theirs."""
    folders = dict.fromkeys(
        each.parent for each in _newest_first(home.root.glob("spares/*/*.json"))
    )
    for folder in list(folders)[MOST_SPARES:]:
        for place in _free_places(home, folder):
            place.remove()
