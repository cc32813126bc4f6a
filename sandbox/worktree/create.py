"""Making a worktree, and moving its branch, index and files."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sandbox.confinement.policy import Policy
from sandbox.git.client import GitError
from sandbox.git.index import reset_index
from sandbox.git.registry import (
    HiddenHead,
    Worktree,
    follow_move,
    has_marker,
    read_line,
    register,
    unregister,
    worktree_with_branch,
)
from sandbox.git.repository import Repository, branch_ref
from sandbox.system.deletion import delete_folder
from sandbox.worktree.submodules import populate, repair_pointers
from sandbox.worktree.write_files import check_out, has_own_filters

_OPERATIONS = {
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "sequencer": "cherry-pick",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def create_worktree(
    repository: Repository,
    path: Path,
    branch: str | None,
    commit: str,
    *,
    shown: str | None = None,
    detached: bool = False,
    source: Path | None,
    confinement: Policy | None = None,
    move_spare: Callable[[Worktree], bool] | None = None,
) -> Worktree:
    """Check `commit` out at `path`, on `branch` or detached. A failure leaves nothing behind.

    With `shown`, HEAD and the branch are there instead, and only the index and files at `commit`.
    The branch is made or reset, also if HEAD is to be `detached`.
    Sparse settings and submodules come from the checkout `source`.
    A filter may be a script that a job wrote, so filters run under `confinement`.
    `move_spare` may put a ready checkout of `commit` in its place, and returns whether it did.
    """
    worktree = Worktree(repository, path)
    if os.path.lexists(path) and (not worktree.exists or any(path.iterdir())):
        raise GitError("worktree", f"{path} is in the way. Move it elsewhere.")
    if branch and (holder := worktree_with_branch(repository, branch)):
        raise GitError("worktree", f"{branch} is checked out in {holder}. Switch away there.")
    unregister(worktree)  # an earlier one that was deleted by hand
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if confinement and has_own_filters(repository):
        move_spare, confinement = None, confinement.plus(writable=[path])
    else:
        confinement = None
    try:
        if not (move_spare and move_spare(worktree)):
            register(worktree, shown or commit, source)
            check_out(worktree, commit, confinement)
        populate(worktree.checkout, source)
        HiddenHead(shown or commit, commit).write(worktree.git_dir)
        if branch:
            start_branch(worktree, branch, shown or commit, detached=detached)
    except BaseException:
        delete_folder(path)
        unregister(worktree)
        raise
    return worktree


def start_branch(worktree: Worktree, branch: str, commit: str, *, detached: bool) -> None:
    """Put `branch` at `commit`, and HEAD on it unless `detached`. The index and files stay."""
    # The ref comes last, so that a failure never has to put it back.
    _put_head_on(worktree, branch, commit, detached)
    worktree.git.run("update-ref", "--no-deref", branch_ref(branch), commit)


def repair_worktree(worktree: Worktree) -> None:
    """Make the `.git` files of the worktree and its submodules right again, as after a move."""
    follow_move(worktree)
    repair_pointers(worktree.checkout)


def attach(
    worktree: Worktree,
    branch: str,
    commit: str,
    move_branch: Callable[[], None] | None = None,
    *,
    detached: bool = False,
) -> None:
    """Point `branch`, the index and HEAD at `commit`. No file is read.

    A caller's own `move_branch` runs while nobody can stage or commit, and may refuse.
    """

    def move_refs() -> None:
        (move_branch or partial(worktree.repository.set_refs, {branch_ref(branch): commit}))()
        _put_head_on(worktree, branch, commit, detached)

    reset_index(worktree.checkout, commit, move_refs)
    HiddenHead(commit, commit).write(worktree.git_dir)
    _quit_operations(worktree)


def restore_index(worktree: Worktree, tree: str) -> None:
    """Make the index hold `tree`. It reads no file, so it is safe under any confinement."""
    reset_index(worktree.checkout, tree)


def is_on_branch(worktree: Worktree, branch: str) -> bool:
    """Return whether HEAD names `branch`. It runs no git, and so is never true with reftable."""
    return read_line(worktree.git_dir / "HEAD") == f"ref: refs/heads/{branch}"


def _put_head_on(worktree: Worktree, branch: str, commit: str, detached: bool) -> None:
    if detached or branch_ref(branch) == branch:  # on a hidden one, `git branch` would fail
        worktree.git.run("update-ref", "--no-deref", "HEAD", commit)
    elif not is_on_branch(worktree, branch):
        worktree.git.run("symbolic-ref", "HEAD", branch_ref(branch))


def _quit_operations(worktree: Worktree) -> None:
    """End a merge or rebase that was left half done: its index is about to be replaced."""
    git_dir = worktree.git_dir
    for sign, command in _OPERATIONS.items():
        if has_marker(git_dir, sign):
            worktree.git.run(command, "--quit")
