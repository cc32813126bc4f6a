"""A repository's record of its linked worktrees.

A worktree's own `.git` file is only a hint, since whoever works there can change it. The truth is
the `gitdir` file in the repository, which points back.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sandbox.git.client import Git, GitError
from sandbox.git.repository import Checkout, Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked
from sandbox.system.paths import write_atomically

OWN_LOCK_REASON = "a confined sidebranch job is running here"
HIDDEN_HEAD = "sidebranch-head"
# Filters that look for their keys in the git directory of the worktree that they run in.
_KEY_FOLDERS = ("git-crypt", "crypt")


def read_line(path: Path) -> str | None:
    try:
        return os.fsdecode(path.read_bytes()).removesuffix("\n") if path.is_file() else None
    except FileNotFoundError:
        return None


def write_line(path: Path, line: str) -> None:
    path.write_bytes(os.fsencode(line + "\n"))


class HiddenHead(NamedTuple):
    """The commit that a worktree's commands have as HEAD, while its real HEAD is at `shown`.

    It may hold uncommitted work, so they get a private git directory, and no ref leads to it.
    There they are on the ref `branch`, even if the real HEAD is detached.
    """

    shown: str
    commit: str
    branch: str = ""

    @classmethod
    def read(cls, git_dir: Path | None) -> "HiddenHead | None":
        line = read_line(git_dir / HIDDEN_HEAD) if git_dir else None
        return cls(*line.split()) if line else None

    def write(self, git_dir: Path) -> None:
        if self.shown == self.commit:
            (git_dir / HIDDEN_HEAD).unlink(missing_ok=True)
        else:
            write_atomically(git_dir / HIDDEN_HEAD, " ".join(self).encode())


@dataclass(frozen=True)
class Worktree:
    repository: Repository
    path: Path

    @property
    def exists(self) -> bool:
        return self.path.is_dir() and not self.path.is_symlink()

    @property
    def git_dir(self) -> Path:
        if found := self.find_git_dir():
            return found
        reason = f"{self.path} is not a worktree of {self.repository.root}. Copy out what you need."
        raise GitError("worktree", reason)

    @property
    def checkout(self) -> Checkout:
        """Return the worktree as a `Checkout`, with `head` and `branch` left unset."""
        if self.path.is_symlink():
            raise GitError("worktree", f"{self.path} is now a symbolic link. Remove the link.")
        return Checkout(self.repository, self.git_dir, self.path, "", None, None)

    @property
    def git(self) -> Git:
        return self.checkout.git

    @property
    def lock_reason(self) -> str | None:
        """Return the reason for a person's `git worktree lock`, which may be empty, or None."""
        git_dir = self.find_git_dir()
        reason = read_line(git_dir / "locked") if git_dir else None
        return None if reason == OWN_LOCK_REASON else reason

    @property
    def hidden_head(self) -> HiddenHead | None:
        return HiddenHead.read(self.find_git_dir())

    def find_git_dir(self) -> Path | None:
        wanted = self.path.parent.resolve() / self.path.name
        for git_dir in self._candidates():
            pointer = read_line(git_dir / "gitdir")
            if pointer and Path(os.path.normpath(git_dir / pointer)).parent == wanted:
                return git_dir
        return None

    def _candidates(self) -> Iterator[Path]:
        records = self.repository.common_dir / "worktrees"
        yield records / self.path.name
        with suppress(OSError):
            yield records / Path(read_line(self.path / ".git") or "").name
        yield from records.glob("*")


@dataclass(frozen=True)
class WorktreeEntry:
    """An entry of `git worktree list`. `branch` is short; `head` is None with no commit."""

    path: Path
    head: str | None
    branch: str | None
    lock_reason: str | None
    is_main: bool
    is_bare: bool
    is_missing: bool


def registry_lock(repository: Repository) -> AbstractContextManager[None]:
    """Lock the list of worktrees, since git fails on a half-written or half-removed record."""
    # On a folder that is always there, so that we add no file to the repository.
    return locked(repository.common_dir / "objects")


def list_worktrees(repository: Repository) -> list[WorktreeEntry]:
    common_dir = repository.common_dir
    with registry_lock(repository):
        # Not `repository.git`, which would make the main checkout look bare.
        fields = Git.at(common_dir).fields("worktree", "list", "--porcelain", "-z")
    entries: list[WorktreeEntry] = []
    facts: dict[str, str] = {}
    for field in fields:
        if field:
            name, _, value = field.partition(" ")
            facts[name] = value
            continue
        path, reason = Path(facts["worktree"]), facts.get("locked")
        if not entries and path == common_dir and "bare" not in facts:
            # A submodule: git names its git directory, and only its config knows the files.
            path = (path / repository.git.text("config", "core.worktree", ok=(0, 1))).resolve()
        entries.append(
            WorktreeEntry(
                path=path,
                head=facts["HEAD"] if facts.get("HEAD", "").strip("0") else None,
                branch=facts.get("branch", "").removeprefix("refs/heads/") or None,
                lock_reason=None if reason == OWN_LOCK_REASON else reason,
                is_main=not entries,
                is_bare="bare" in facts,
                is_missing=not path.is_dir(),
            )
        )
        facts = {}
    return entries


def source_git_dir(repository: Repository, source: Path | None) -> Path:
    """Return the git directory of `source`, or the common one if that checkout is main or gone."""
    if source is None or source == repository.root:
        return repository.common_dir
    return Worktree(repository, source).find_git_dir() or repository.common_dir


def register(worktree: Worktree, commit: str, source: Path | None) -> None:
    """Make an empty worktree, detached at `commit`, with the sparse settings of `source`."""
    repository = worktree.repository
    with registry_lock(repository):
        Git.at(source_git_dir(repository, source)).run(
            "worktree", "add", "--quiet", "--no-checkout", "--detach", str(worktree.path), commit
        )
    share_filter_keys(repository, worktree.git_dir)


def share_filter_keys(repository: Repository, git_dir: Path) -> None:
    for name in _KEY_FOLDERS:
        if (repository.common_dir / name).is_dir() and not (git_dir / name).is_symlink():
            (git_dir / name).symlink_to(repository.common_dir / name)


def unregister(worktree: Worktree) -> None:
    if git_dir := worktree.find_git_dir():
        with registry_lock(worktree.repository):
            delete_folder(git_dir)


def move(worktree: Worktree, path: Path) -> None:
    """Move a worktree and update its record. Safe to call after a move that was interrupted."""
    git_dir = Worktree(worktree.repository, path).find_git_dir() or worktree.git_dir
    with registry_lock(worktree.repository):
        # Its new record first, as a full disk must not leave half of one.
        write_line(git_dir / "gitdir.new", str(path.parent.resolve() / path.name / ".git"))
        worktree.path.rename(path)
        (git_dir / "gitdir.new").replace(git_dir / "gitdir")
    point_at(path, git_dir)


def follow_move(worktree: Worktree) -> None:
    """Correct the record of a worktree that was moved along with its repository."""
    if worktree.find_git_dir() or not worktree.exists:
        return
    for git_dir in worktree.repository.common_dir.glob("worktrees/*"):
        old = git_dir / (read_line(git_dir / "gitdir") or ".")
        if old.parent.name == worktree.path.name and not old.parent.exists():
            write_line(git_dir / "gitdir", str(worktree.path.resolve() / ".git"))
            return


def point_at(root: Path, git_dir: Path) -> None:
    """Make the `.git` of `root` name `git_dir`. A real git directory there is left alone."""
    pointer, line = root / ".git", f"gitdir: {git_dir}"
    if pointer.is_symlink() or not (pointer.is_dir() or read_line(pointer) == line):
        pointer.unlink(missing_ok=True)
        write_line(pointer, line)


def has_marker(git_dir: Path, name: str) -> bool:
    """Return whether git left this marker of an unfinished operation, such as MERGE_HEAD."""
    if name in ("CHERRY_PICK_HEAD", "REVERT_HEAD") and (git_dir / "reftable").exists():
        return Git.at(git_dir).holds("rev-parse", "--verify", "--quiet", name)  # refs, not files
    return (git_dir / name).exists()


def worktree_with_branch(repository: Repository, branch: str) -> Path | None:
    """Return the folder of the existing worktree that has `branch` checked out, if any."""
    if (repository.common_dir / "reftable").exists():  # its HEAD files say nothing
        entries = [each for each in list_worktrees(repository) if not each.is_missing]
        return next((each.path for each in entries if each.branch == branch), None)
    for head in repository.common_dir.glob("worktrees/*/HEAD"):
        if read_line(head) == f"ref: refs/heads/{branch}":
            pointer = head.parent / (read_line(head.parent / "gitdir") or "missing")
            if pointer.exists():
                return pointer.parent
    is_main = read_line(repository.common_dir / "HEAD") == f"ref: refs/heads/{branch}"
    return repository.root if is_main and repository.root != repository.common_dir else None
