"""Where a branch is checked out, and whether that checkout can take a landing."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sandbox.git.registry import WorktreeEntry, has_marker, read_line
from sandbox.git.repository import Checkout, Repository, find_checkout

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisect",
}
# These detach HEAD, and note the branch that they will go back to.
_RETURNS_TO = {
    "rebase-merge/head-name": "rebase",
    "rebase-apply/head-name": "rebase",
    "BISECT_START": "bisect",
}


class Obstacle(Exception):
    """The user's work blocks the operation. The message says what it is, and what to do."""

    def __init__(self, message: str, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.paths = sorted(paths)


def _git_dirs(repository: Repository) -> Iterator[tuple[Path, Path]]:
    yield repository.common_dir, repository.root
    linked = repository.common_dir / "worktrees"
    try:
        names = os.listdir(linked)
    except FileNotFoundError:
        return
    for name in names:
        if pointer := read_line(linked / name / "gitdir"):
            yield linked / name, Path(os.path.normpath(linked / name / pointer)).parent


def _in_the_middle(folder: Path, activity: str) -> Obstacle:
    return Obstacle(f"{folder} is in the middle of a {activity}. Finish or abort that first.")


def unfinished_activity(git_dir: Path) -> str | None:
    return next((what for name, what in _UNFINISHED.items() if has_marker(git_dir, name)), None)


def obstacle_in(checkout: Checkout) -> Obstacle | None:
    activity = unfinished_activity(checkout.git_dir)
    return _in_the_middle(checkout.root or checkout.git_dir, activity) if activity else None


def refuse_if_rewritten(repository: Repository, branch: str, *, besides: Path | None) -> None:
    """Refuse a branch that a rebase or bisect has detached from, in any folder but `besides`."""
    for git_dir, folder in _git_dirs(repository):
        for name, activity in _RETURNS_TO.items():
            returns_to = (read_line(git_dir / name) or "").removeprefix("refs/heads/")
            if folder != besides and returns_to == branch:
                raise _in_the_middle(folder, activity)


def find_destination(
    repository: Repository, branch: str, entries: Sequence[WorktreeEntry], hint: Path | None
) -> Checkout | None:
    """Return the checkout that has `branch`, if any. `hint` may be the main checkout's folder."""
    refuse_if_rewritten(repository, branch, besides=None)
    holders = [entry for entry in entries if entry.branch == branch and not entry.is_bare]
    if not holders:
        return None
    if len(holders) > 1:
        folders = " and ".join(str(entry.path) for entry in holders)
        raise Obstacle(f"{branch} is checked out in {folders}. Switch all but one away from it.")
    [entry] = holders
    git_dir, root = repository.common_dir, entry.path
    if not entry.is_main:
        known = {folder: each for each, folder in _git_dirs(repository)}
        if entry.is_missing or root not in known:
            raise Obstacle(
                f"{branch} is checked out in {root}, which is missing."
                " Run `git worktree repair` where it went, or `git worktree prune`."
            )
        git_dir = known[root]
    elif git_dir.name != ".git":
        root = _separate_root(repository, branch, hint)
    if activity := unfinished_activity(git_dir):
        raise _in_the_middle(root, activity)
    return Checkout(repository, git_dir, root, "", entry.head, branch)


def _separate_root(repository: Repository, branch: str, hint: Path | None) -> Path:
    """Find the main folder of a submodule or a `--separate-git-dir`, which git does not list."""
    configured = repository.git.text("config", "core.worktree", ok=(0, 1))
    folder = repository.common_dir / configured if configured else hint
    found = find_checkout(folder) if folder else None
    if found is None or found.root is None or found.git_dir != repository.common_dir:
        raise Obstacle(
            f"{branch} is checked out in the main folder of {repository.common_dir},"
            " which git does not record. Set core.worktree to that folder."
        )
    return found.root
