"""Making a worktree, and moving its branch, index and files."""

import os
from contextlib import suppress
from pathlib import Path

from sandbox.confinement import Confinement
from sandbox.files import check_out, switch_checkout
from sandbox.git import GitError
from sandbox.index import reset_index
from sandbox.registry import (
    Worktree,
    WorktreeEntry,
    holder_of,
    list_worktrees,
    point_at,
    read_line,
    register,
    unregister,
)
from sandbox.removal import RemovalRefused, check_removable, remove_worktree
from sandbox.repository import Repository
from sandbox.spare import claim_spare
from sandbox.submodules import all_submodules, populate
from sandbox.trash import delete_folder, disk_usage, empty_trash

__all__ = [
    "RemovalRefused",
    "Worktree",
    "WorktreeEntry",
    "attach",
    "check_removable",
    "create_worktree",
    "disk_usage",
    "empty_trash",
    "list_worktrees",
    "remove_worktree",
    "repair_worktree",
    "restore_index",
    "switch_files",
]


def create_worktree(
    repository: Repository,
    path: Path,
    branch: str | None,
    commit: str,
    *,
    source: Path | None,
    spares: Path | None,
) -> Worktree:
    """Check `commit` out at `path`, on `branch` or detached. A failure leaves nothing behind.

    The branch is made or reset. Sparse settings and submodules come from the checkout `source`.
    """
    worktree = Worktree(repository, path)
    if os.path.lexists(path) and (not worktree.exists or any(path.iterdir())):
        raise GitError("worktree", f"{path} is in the way. Move it elsewhere.")
    if branch and (holder := holder_of(repository, branch)):
        raise GitError("worktree", f"{branch} is checked out in {holder}. Switch away there.")
    unregister(worktree)  # an earlier one that was deleted by hand
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        if not (spares and claim_spare(worktree, spares, commit, source)):
            register(worktree, commit, source)
        check_out(worktree, commit)
        populate(worktree.checkout, source)
        if branch:
            # The ref comes last, so that a failure never has to put it back.
            _put_head_on(worktree, branch)
            worktree.git.run("update-ref", "--no-deref", f"refs/heads/{branch}", commit)
    except BaseException:
        delete_folder(path)
        unregister(worktree)
        raise
    return worktree


def repair_worktree(worktree: Worktree) -> None:
    """Make the `.git` files of the worktree and its submodules right again, for people's git."""
    checkout = worktree.checkout
    for each in (checkout, *all_submodules(checkout)):
        assert each.root
        point_at(each.root, each.git_dir)


def attach(
    worktree: Worktree,
    branch: str,
    commit: str,
    confinement: Confinement | None,
    *,
    expected: str | None = None,
) -> None:
    """Point `branch` and the index at `commit`, and HEAD at `branch`. No file is touched.

    With `expected`, it fails and changes nothing unless the branch is still there.
    """
    ref = f"refs/heads/{branch}"
    git_dir = worktree.git_dir
    worktree.repository.set_refs({ref: commit}, {ref: expected} if expected else None)
    _put_head_on(worktree, branch)
    _forget_operations(git_dir)
    restore_index(worktree, commit, confinement)


def restore_index(worktree: Worktree, tree: str, confinement: Confinement | None) -> None:
    """Make the index hold `tree`. It reads no file, so it is safe under any confinement."""
    reset_index(worktree.git_dir, tree)


def switch_files(worktree: Worktree, old: str, new: str, confinement: Confinement | None) -> None:
    """Turn files that equal the tree `old` into `new`. HEAD, index and other files stay."""
    switch_checkout(worktree.checkout, old, new, confinement)


def _put_head_on(worktree: Worktree, branch: str) -> None:
    if read_line(worktree.git_dir / "HEAD") != f"ref: refs/heads/{branch}":
        worktree.git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")


def _forget_operations(git_dir: Path) -> None:
    """End a merge or rebase that was left half done: its index is about to be replaced."""
    for name in ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD"):
        with suppress(FileNotFoundError):
            (git_dir / name).unlink()
    for name in ("rebase-merge", "rebase-apply", "sequencer"):
        delete_folder(git_dir / name)
