"""One worktree made ahead of need for each large repository, since a checkout is slow there.

A spare is a detached worktree `KEY`, in which no job has run, and a note `KEY.ready` of the
settings that it was checked out under. Whoever holds `KEY.lock` may touch either.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sandbox.git.client import Git
from sandbox.git.index import INDEX_OPTIONS, count_entries
from sandbox.git.registry import (
    Worktree,
    move,
    read_line,
    register,
    share_filter_keys,
    source_git_dir,
    write_line,
)
from sandbox.git.repository import Repository
from sandbox.system.deletion import disk_usage
from sandbox.system.locks import locked, try_acquire
from sandbox.worktree.delete import RemovalRefused, delete_worktree
from sandbox.worktree.write_files import check_out

LEAST_FILES = 2000
MOST_BYTES = 2 << 30
MOST_SPARES = 3
LEAST_FREE_BYTES = 2 * MOST_BYTES
_CHECKOUT_SETTINGS = r"^(core|filter|lfs|index|sparse|attr|extensions)\."
_CHECKOUT_FILES = (":(glob)**/.gitattributes", ".lfsconfig", ".gitmodules")
_CHECKOUT_VARIABLES = ("GIT_LFS_SKIP_SMUDGE", "GIT_ATTR_NOSYSTEM", "GIT_ATTR_SOURCE")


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
    settings = _Settings.read(repository, source)
    register(worktree, commit, source)
    check_out(worktree, commit)
    if disk_usage(worktree.path) > MOST_BYTES:
        spare.refusal.touch()
        return
    # Until the index is a second newer than the files, git has to read them all to trust it.
    time.sleep(1.05 - time.time() % 1)
    git = worktree.git.with_options(*INDEX_OPTIONS)
    git.run("update-index", "-q", "--refresh", "--force-write-index")
    tops = (worktree.path, worktree.git_dir)
    times = {each: os.stat(each).st_mtime_ns for top in tops for each, _, _ in os.walk(top)}
    note = _Note(str(repository.common_dir), commit, settings.digest, times)
    write_line(spare.note, json.dumps(note._asdict()))


def claim_spare(worktree: Worktree, spares: Path, commit: str, source: Path | None) -> bool:
    """Move the spare to the worktree's place, if checking `commit` out there equals a new one."""
    repository = worktree.repository
    spare = _Spare.of(repository, spares)
    if not spare.note.exists():
        return False
    with spare.taken() as ours:
        if not ours or not spare.note.exists() or spare.worktree.lock_reason is not None:
            return False
        note, settings = spare.read_note(), _Settings.read(repository, source)
        if not (note and note.digest == settings.digest and _is_usable(spare, note, commit)):
            with suppress(RemovalRefused):
                spare.remove()
            return False
        spare.note.unlink()
        move(spare.worktree, worktree.path)
    share_filter_keys(repository, worktree.git_dir)
    # What a filter gives may change with no change of settings, so its files are written anew.
    if settings.filters:
        pathspecs = [f":(attr:filter={name})" for name in settings.filters]
        for path in worktree.git.fields("ls-files", "-z", "--", *pathspecs):
            (worktree.path / path).unlink(missing_ok=True)
    return True


def _is_usable(spare: _Spare, note: _Note, commit: str) -> bool:
    # The checkout that follows fixes edited files, but would not see added ones. Their folders'
    # times show those, far sooner than `git clean` would.
    try:
        if any(os.lstat(path).st_mtime_ns != made for path, made in note.folder_times.items()):
            return False
    except OSError:
        return False
    # Its commit may be on no branch, but a worktree's HEAD keeps it through `git gc`.
    return note.commit == commit or spare.worktree.repository.git.holds(
        "diff-tree", "-r", "--quiet", note.commit, commit, "--", *_CHECKOUT_FILES
    )


@dataclass(frozen=True)
class _Settings:
    """All but the commit that decides what a checkout writes."""

    digest: str
    filters: list[str]

    @classmethod
    def read(cls, repository: Repository, source: Path | None) -> "_Settings":
        git_dir = source_git_dir(repository, source)
        git = Git(git_dir, (f"--git-dir={git_dir}",))
        lines = git.fields("config", "-z", "--get-regexp", _CHECKOUT_SETTINGS, ok=(0, 1))
        config = {key: value for key, _, value in (line.partition("\n") for line in lines)}
        config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        attributes = config.get("core.attributesfile", f"{config_home}/git/attributes")
        files = (
            Path(os.path.expanduser(attributes)),
            Path("/etc/gitattributes"),
            repository.common_dir / "info/attributes",
            git_dir / "info/sparse-checkout",
        )
        variables = [os.environ.get(name) for name in _CHECKOUT_VARIABLES]
        facts = json.dumps([lines, [read_line(path) for path in files], variables])
        drivers = {key[7:].rpartition(".")[0] for key in config if key.startswith("filter.")}
        return cls(hashlib.sha256(facts.encode()).hexdigest(), sorted(drivers - {"lfs", ""}))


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
