"""Writing a tree's files into a worktree."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from sandbox.confinement.policy import Policy
from sandbox.git.changes import GITLINK
from sandbox.git.client import Git, GitError
from sandbox.git.index import INDEX_OPTIONS, IndexEntry, reset_index, set_entries
from sandbox.git.registry import Worktree
from sandbox.git.repository import Checkout, Repository
from sandbox.system.deletion import delete_below
from sandbox.system.paths import file_stamp, first_non_folder, is_folder, parents_of, stamp
from sandbox.worktree.scratch_index import scratch_index
from sandbox.worktree.submodules import START_REF, is_plain_folder, submodules_of


class WorktreeChanged(Exception):
    """A sign that the worktree changed after it was read. What differs has been left alone."""


def check_out(worktree: Worktree, commit: str, confinement: Policy | None = None) -> None:
    """Fill a new, detached worktree. A file that a person has already saved there stays."""
    if not confinement:
        try:
            in_parallel = not has_own_filters(worktree.repository)
            # Given one tree, git would delete a file that a person has added to the index.
            empty = worktree.git.text("hash-object", "-t", "tree", "--stdin")
            _writing_git(worktree, in_parallel).run("read-tree", "-m", "-u", empty, commit)
            return
        except GitError as error:
            if "would be overwritten" not in error.reason:
                raise
    write_missing(worktree, commit, confinement)


def write_missing(worktree: Worktree, tree: str, confinement: Policy | None) -> None:
    """Make the index hold `tree`, and write those of its files that are not there."""
    reset_index(worktree.checkout, tree)
    with scratch_index(worktree.checkout, confinement) as scratch:
        missing = scratch.git.run("ls-files", "-z", "--deleted").stdout
        try:
            scratch.git.run("checkout-index", "-z", "--stdin", stdin=missing)
        except GitError as error:
            if not all("already exists" in line for line in error.reason.splitlines()):
                raise
    if not confinement:  # or git reads every file, each time that it is asked about them
        _writing_git(worktree, False).run("update-index", "-q", "--refresh", ok=(0, 1))


def overwrite_files(worktree: Worktree, commit: str, *, in_parallel: bool) -> None:
    """Write the files of `commit`. Whatever differs is lost, so use it only where nobody works."""
    _writing_git(worktree, in_parallel).run("read-tree", "--reset", "-u", commit)


def _writing_git(worktree: Worktree, in_parallel: bool) -> Git:
    # In parallel, git would run a filter before it has written the script that the filter needs.
    return worktree.git.with_options(
        *INDEX_OPTIONS, "-c", f"checkout.workers={int(not in_parallel)}"
    )


def has_own_filters(repository: Repository) -> bool:
    """Return whether a checkout may run a filter other than LFS, such as a script in the tree."""
    query = ("-z", "--name-only", "--get-regexp", r"^filter\..*\.(smudge|clean|process)$")
    names = repository.git.fields("config", *query, ok=(0, 1))
    return any(not name.startswith("filter.lfs.") for name in names)


def switch_checkout(
    checkout: Checkout,
    old: str,
    new: str,
    confinement: Policy | None,
    clear: Callable[[str], None] | None = None,
) -> None:
    """Write and delete just the paths that differ, also outside a sparse checkout.

    `clear` takes away each file or folder that must go, and by default deletes it. What appears
    after that is never written over: it raises `WorktreeChanged`. `read-tree -u` would apply the
    sparse patterns, and take away files that a job made there.
    """
    root = checkout.root
    assert root
    if old == new:
        return
    clear = clear or partial(delete_below, root)
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = checkout.repository.git.fields("diff-tree", *options, old, new)
    files, gitlinks = [], {}
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, object_id, change = header.split(" ")
        if mode == GITLINK:
            gitlinks[path] = object_id
        elif change != "D":
            files.append(IndexEntry(mode, object_id, path))
        else:
            if file_stamp(root, path):
                clear(path)
            _remove_empty_folders(root, path)
    blocked = [each for each in gitlinks if not is_plain_folder(root, each)]
    for path in (*blocked, *(each.path for each in files)):
        in_the_way = first_non_folder(root, path)
        with suppress(OSError):
            (root / in_the_way).rmdir()
        if stamp(root / in_the_way):
            clear(in_the_way)
    if files:
        with scratch_index(checkout, confinement, with_index=False) as scratch:
            set_entries(scratch.git, files)
            try:
                scratch.git.run("checkout-index", "--all")
            except GitError as error:
                if "already exists" in error.reason:
                    raise WorktreeChanged from None
                raise
    modules = submodules_of(checkout) if gitlinks else {}
    for path, commit in gitlinks.items():
        (root / path).mkdir(parents=True, exist_ok=True)
        if path in modules and is_plain_folder(root, path):
            _follow_gitlink(modules[path], commit, confinement, partial(_below, clear, path))


def _remove_empty_folders(root: Path, path: str) -> None:
    """Remove `path` and its parents, as far as the first that holds something."""
    folders = list(takewhile(lambda each: is_folder(root / each), (*parents_of(path), path)))
    with suppress(OSError):
        for folder in reversed(folders):
            (root / folder).rmdir()


def _below(clear: Callable[[str], None], folder: str, path: str) -> None:
    clear(f"{folder}/{path}")


def _follow_gitlink(
    module: Checkout, commit: str, confinement: Policy | None, clear: Callable[[str], None]
) -> None:
    """Move a submodule to `commit`, if it has that commit and holds no work."""
    repository = module.repository
    head = repository.resolve("HEAD")
    if head is None or head != repository.resolve(START_REF) or not repository.resolve(commit):
        return
    with scratch_index(module, confinement) as scratch:
        if scratch.git.text("status", "--porcelain", "-unormal", "--ignore-submodules=dirty"):
            return
    tracked = set(repository.git.fields("ls-tree", "-r", "-z", "--name-only", head))

    def clear_unless_tracked(path: str) -> None:
        assert module.root
        return delete_below(module.root, path) if path in tracked else clear(path)

    switch_checkout(module, head, commit, confinement, clear_unless_tracked)
    repository.set_refs({"HEAD": commit, START_REF: commit})
    reset_index(module, commit)
