"""Deleting a worktree in which nobody has worked. `removed.py` has the way for all others."""

import os
from pathlib import Path

from sandbox.git.index import count_entries
from sandbox.git.registry import Worktree, unregister
from sandbox.system.deletion import delete_folder, trash_folder
from sandbox.system.process import spawn_detached

# Deleting this many files costs about as much as starting a process to do it.
_FEW_FILES = 200


class RemovalRefused(Exception):
    """A refusal to delete a folder that is not ours. Nothing was changed."""


def check_removable(worktree: Worktree, root: Path) -> None:
    """Raise `RemovalRefused` if `delete_worktree` would."""
    path = worktree.path
    if path.is_symlink():
        raise RemovalRefused(f"{path} is a symbolic link, not a worktree. Remove the link.")
    real = path.resolve()
    if path.exists() and root.resolve() not in real.parents:
        raise RemovalRefused(f"{path} is outside {root}. If it should go, remove it yourself.")
    is_repository = (path / ".git").is_dir() and worktree.find_git_dir() is None
    if is_repository or worktree.repository.common_dir.resolve().is_relative_to(real):
        raise RemovalRefused(f"{path} holds a repository. If it should go, remove it yourself.")
    if path.exists() and not path.is_dir():
        raise RemovalRefused(f"{path} is a file, not a worktree. Move it away.")
    if (reason := worktree.lock_reason) is not None:
        why = f" ({reason})" if reason else ""
        raise RemovalRefused(f"{path} is locked{why}. Run `git worktree unlock` on it first.")


def delete_worktree(worktree: Worktree, root: Path) -> None:
    """Remove a worktree below `root`, but not its branch.

    It is gone from its place at once; a process in the background deletes a large one's files.
    """
    check_removable(worktree, root)
    if not worktree.exists:
        return unregister(worktree)
    is_small = holds_few_files(worktree)
    trash = trash_folder(root)
    trash.mkdir(0o700, exist_ok=True)
    doomed = worktree.path.rename(trash / os.urandom(8).hex())
    unregister(worktree)
    if is_small:
        delete_folder(doomed)
    else:
        spawn_detached("sandbox.trash", str(root))


def holds_few_files(worktree: Worktree) -> bool:
    git_dir = worktree.find_git_dir()
    if git_dir and count_entries(git_dir) > _FEW_FILES:
        return False
    seen = 0
    for _, folders, files in os.walk(worktree.path):
        seen += len(folders) + len(files)
        if seen > _FEW_FILES:
            return False
    return True
