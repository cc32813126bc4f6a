"""Working out how a change arrives in a checkout that has uncommitted work. Nothing is written.

The index and the files each get a three-way merge of their own, so that what was staged stays
staged and what was not stays unstaged. Only the files that the change touches are read.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from sandbox.git.changes import ABSENT, GITLINK
from sandbox.git.client import Git
from sandbox.git.index import nul_terminated
from sandbox.git.repository import Checkout, Repository
from sandbox.git.three_way import MergeFunction, merge_trees
from sandbox.landing.destination import Obstacle
from sandbox.system.paths import Stamp, file_stamp, first_non_folder, is_folder, parents_of, stamp

# The tags of the last index that had nothing staged or flagged: a review and its merge both ask.
_plain_index: dict[tuple[bytes, str], dict[str, str]] = {}


class TreeChange(NamedTuple):
    """A change from one tree to another."""

    before: str
    after: str

    def reversed(self) -> "TreeChange":
        return TreeChange(self.after, self.before)


class PathEdit(NamedTuple):
    path: str
    old_mode: str
    new_mode: str

    @property
    def removes_file(self) -> bool:
        return self.old_mode not in (ABSENT, GITLINK)

    @property
    def writes_file(self) -> bool:
        return self.new_mode not in (ABSENT, GITLINK)


@dataclass(frozen=True)
class CheckoutUpdate:
    """A planned update. It is valid while the index and the edited files keep their stamps."""

    index: TreeChange
    files: TreeChange
    edits: list[PathEdit]
    index_stamp: Stamp | None
    stamps: dict[str, Stamp | None]


def with_index(git: Git, index: Path) -> Git:
    options = ("-c", "core.splitIndex=false", "-c", "core.safecrlf=false")
    return git.with_env(GIT_INDEX_FILE=str(index)).with_options(*options)


def copy_users_index(git_dir: Path, copy: Path) -> None:
    # With its mode, and its time, by which git knows the entries that it can't trust.
    with suppress(FileNotFoundError):
        shutil.copy2(git_dir / "index", copy)


def plan_update(
    checkout: Checkout,
    files: TreeChange,
    index: TreeChange | None,
    merge: MergeFunction = merge_trees,
) -> CheckoutUpdate:
    """Plan how a change reaches a checkout, or raise `Obstacle` if the user's work is in the way.

    With no `index`, the change stays unstaged. `merge` joins it with the files on disk.
    """
    assert checkout.root
    repository, root = checkout.repository, checkout.root
    index_stamp = stamp(checkout.git_dir / "index")
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        copy_users_index(checkout.git_dir, Path(folder, "index"))
        local = _LocalTree(root, with_index(checkout.git, Path(folder, "index")), files.before)
        staged = local.tree
        index_step = (
            _merge_with_local(repository, root, index, staged)
            if index
            else TreeChange(staged, staged)
        )
        unread = incoming = _edits(repository, files)
        while True:
            local.read(unread)
            files_step = _merge_with_local(repository, root, files, local.tree, merge)
            edits = incoming if files_step == files else _edits(repository, files_step)
            # A rename on either side leads to files that the change itself does not name.
            if not (unread := [edit for edit in edits if edit.path not in local.stamps]):
                break
    if index is None and (hidden := local.sparse.intersection(edit.path for edit in edits)):
        raise _obstacle(root, "Its sparse checkout leaves out", hidden, "Widen it")
    edits = [edit for edit in edits if edit.path not in local.sparse]
    if blocked := _paths_in_the_way(root, edits):
        raise _obstacle(root, "Untracked or ignored files are in the way", blocked, "Move them")
    return CheckoutUpdate(index_step, files_step, edits, index_stamp, local.stamps)


class _LocalTree:
    """Builds `tree`: the index, with each path given to `read` as it is on disk."""

    def __init__(self, root: Path, git: Git, committed: str) -> None:
        self._root, self._git = root, git
        if tags := _plain_index.get(key := (self._digest(), committed)):
            self._tags, self.tree = tags, committed
        else:
            self._tags = {line[2:]: line[0] for line in git.fields("ls-files", "-v", "-z")}
            if unmerged := [path for path, tag in self._tags.items() if tag in "Mm"]:
                raise _obstacle(root, "There are unresolved conflicts", unmerged, "Resolve them")
            self.tree = git.text("write-tree")
            _plain_index.clear()
            if self.tree == committed and {*self._tags.values()} == {"H"}:
                _plain_index[key] = self._tags
        self.stamps: dict[str, Stamp | None] = {}
        self.sparse: set[str] = set()

    def read(self, edits: Iterable[PathEdit]) -> None:
        present, missing, before = [], [], self._digest()
        for path, old_mode, _ in edits:
            tag = self._tags.get(path)
            self.stamps[path] = found = file_stamp(self._root, path)
            if found and (tag or old_mode != ABSENT):
                present.append(path)
            elif not found and tag in ("S", "s"):
                self.sparse.add(path)
            elif not found and tag and not self._is_submodule(path, old_mode):
                missing.append(path)
        if unwatched := [path for path in present if self._tags.get(path, "H") != "H"]:
            self._refuse_hidden_edits(unwatched)
        if missing:
            self._update(missing, "--force-remove")
        if present:
            self._update(present, "--add", "--replace")
        if self._digest() != before:
            self.tree = self._git.text("write-tree")

    def _digest(self) -> bytes:
        index = Path(self._git.env["GIT_INDEX_FILE"])
        return hashlib.sha256(index.read_bytes() if index.exists() else b"").digest()

    def _is_submodule(self, path: str, old_mode: str) -> bool:
        return old_mode == GITLINK or (old_mode == ABSENT and is_folder(self._root / path))

    def _refuse_hidden_edits(self, paths: list[str]) -> None:
        """Refuse edits that git was told to overlook, which could then be committed unnoticed."""
        self._update(paths, "--no-skip-worktree")
        self._update(paths, "--no-assume-unchanged")
        self._update(paths)
        changed = self._git.fields("diff-index", "--cached", "--name-only", "-z", self.tree)
        if edited := set(changed).intersection(paths):
            fault = "Files marked skip-worktree or assume-unchanged have edits"
            raise _obstacle(self._root, fault, edited, "Unmark them with `git update-index`")

    def _update(self, paths: list[str], *options: str) -> None:
        self._git.run("update-index", *options, "-z", "--stdin", stdin=nul_terminated(paths))


@lru_cache(16)
def _edits(repository: Repository, step: TreeChange) -> list[PathEdit]:
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = repository.git.fields("diff-tree", *options, *step)
    return [
        PathEdit(path, *header[1:].split(" ")[:2])
        for header, path in zip(fields[::2], fields[1::2], strict=True)
    ]


def _merge_with_local(
    repository: Repository,
    root: Path,
    change: TreeChange,
    local: str,
    merge: MergeFunction = merge_trees,
) -> TreeChange:
    if local == change.before:
        return change
    tree, conflicts = merge(repository, change.before, local, change.after)
    if conflicts:
        fault = "Uncommitted changes overlap with this"
        raise _obstacle(root, fault, conflicts, "Commit or stash them")
    return TreeChange(local, tree)


def _paths_in_the_way(root: Path, edits: list[PathEdit]) -> set[str]:
    leaving = {edit.path for edit in edits if edit.removes_file}
    emptied = {parent for path in leaving for parent in parents_of(path)}

    folded = {path.casefold(): path for path in (*leaving, *emptied)}

    def goes_away(path: str) -> bool:
        old = folded.get(path.casefold(), path)
        if old != path and _is_other_spelling(root, path, old):
            path = old
        if path not in emptied:
            return path in leaving
        return all(goes_away(f"{path}/{name}") for name in os.listdir(root / path))

    blocked = set()
    for edit in edits:
        if edit.new_mode == ABSENT or edit.removes_file:
            continue
        path = first_non_folder(root, edit.path)
        if edit.new_mode == GITLINK and is_folder(root / path):
            continue
        if stamp(root / path) and not goes_away(path):
            blocked.add(path)
    return blocked


def _is_other_spelling(root: Path, path: str, old: str) -> bool:
    """Return whether `path` exists only as `old` in another case, on a case-insensitive disk."""
    parts = zip((*parents_of(path), path), old.split("/"), strict=True)
    respelled = [root / each for each, name in parts if os.path.basename(each) != name]
    is_listed = any(each.name in os.listdir(each.parent) for each in respelled)
    return not is_listed and stamp(root / old) is not None


def _obstacle(root: Path, fault: str, paths: Collection[str], step: str) -> Obstacle:
    named = sorted(paths)
    listed = ", ".join(named[:5]) + (f" and {len(named) - 5} more" if len(named) > 5 else "")
    return Obstacle(f"In {root}: {fault}: {listed}. {step}, then try again.", named)
