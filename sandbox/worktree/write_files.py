"""Writing a tree's files into a worktree."""

import os
from contextlib import suppress
from pathlib import Path

from sandbox.confinement.policy import Policy
from sandbox.git.changes import GITLINK
from sandbox.git.index import INDEX_OPTIONS, Entry, reset_index, set_entries
from sandbox.git.registry import Worktree
from sandbox.git.repository import Checkout, Repository
from sandbox.worktree.scratch_index import scratch_index
from sandbox.worktree.submodules import START_REF, is_plain_folder, submodules_of


def check_out(worktree: Worktree, commit: str, confinement: Policy | None = None) -> None:
    """For a detached worktree in which nobody has worked. Confined, it must also be empty."""
    if confinement:
        reset_index(worktree.checkout, commit)
        with scratch_index(worktree.checkout, confinement) as scratch:
            scratch.git.run("checkout-index", "--all")
        return
    # In parallel, git would run a filter before it has written the script that the filter needs.
    workers = 1 if has_own_filters(worktree.repository) else 0
    git = worktree.git.with_options(*INDEX_OPTIONS, "-c", f"checkout.workers={workers}")
    git.run("reset", "--quiet", "--hard", commit, "--")


def has_own_filters(repository: Repository) -> bool:
    """Whether a checkout may run a filter other than LFS: it could be a script in the tree."""
    query = ("-z", "--name-only", "--get-regexp", r"^filter\..*\.(smudge|process)$")
    names = repository.git.fields("config", *query, ok=(0, 1))
    return any(not name.startswith("filter.lfs.") for name in names)


def switch_checkout(checkout: Checkout, old: str, new: str, confinement: Policy | None) -> None:
    """Write and delete just the paths that differ, also outside a sparse checkout.

    `read-tree -u` would apply the sparse patterns, and take away files that a job made there.
    """
    assert checkout.root
    if old == new:
        return
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = checkout.repository.git.fields("diff-tree", *options, old, new)
    written = []
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, object_id, change = header.split(" ")
        if change == "D":
            _delete(checkout.root, path)
        else:
            written.append(Entry(mode, object_id, path))
    if not written:
        return
    with scratch_index(checkout, confinement, with_index=False) as scratch:
        set_entries(scratch.git, written)
        scratch.git.run("checkout-index", "--all", "--force")
    gitlinks = {entry.path: entry.object for entry in written if entry.mode == GITLINK}
    for path, module in submodules_of(checkout).items() if gitlinks else ():
        if path in gitlinks and is_plain_folder(checkout.root, path):
            _follow_gitlink(module, gitlinks[path], confinement)


def _delete(root: Path, path: str) -> None:
    folder = os.path.dirname(path)
    if folder and not is_plain_folder(root, folder):
        return
    place = root / path
    if place.is_symlink() or not place.is_dir():
        place.unlink(missing_ok=True)
        place = place.parent
    with suppress(OSError):  # as far as the first folder that still holds something
        while place != root:
            place.rmdir()
            place = place.parent


def _follow_gitlink(module: Checkout, commit: str, confinement: Policy | None) -> None:
    """Move a submodule to `commit`, if it has that commit and holds no work."""
    repository = module.repository
    head = repository.resolve("HEAD")
    if head is None or head != repository.resolve(START_REF) or not repository.resolve(commit):
        return
    with scratch_index(module, confinement) as scratch:
        if scratch.git.text("status", "--porcelain", "-unormal", "--ignore-submodules=dirty"):
            return
    switch_checkout(module, head, commit, confinement)
    repository.set_refs({"HEAD": commit, START_REF: commit})
    reset_index(module, commit)
