"""Reading all that a worktree holds into trees in the repository. No ref or index moves."""

import os
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from sandbox.confinement.policy import Policy
from sandbox.git.changes import GITLINK
from sandbox.git.index import (
    IndexEntry,
    edit_tree,
    index_checksum,
    list_gitlinks,
    nul_terminated,
    removals,
    set_entries,
)
from sandbox.git.registry import Worktree, point_at
from sandbox.git.repository import Checkout, Repository
from sandbox.system.locks import locked
from sandbox.system.paths import walk
from sandbox.worktree.private_git import find_private
from sandbox.worktree.rescue import move_nested_git_dir
from sandbox.worktree.scan import (
    GitStatus,
    add_case_renames,
    advance_index_time,
    clear_skip_flags,
    read_status,
    stage,
    too_large,
    unreadable,
    write_tree,
)
from sandbox.worktree.scratch_index import ScratchIndex, scratch_index
from sandbox.worktree.submodules import (
    START_REF,
    declared_submodules,
    is_own_work,
    is_plain_folder,
    submodules_of,
)

_PLACEHOLDER = ".sidebranch-placeholder"
_MOST_ARGUMENTS = 200
_CLOCK_TICK_NS = 10_000_000  # files are stamped by a coarser clock


@dataclass(frozen=True)
class WorktreeSnapshot:
    """A snapshot of a worktree. `tree` has its files, except ignored, excluded and `left_out` ones.

    `head` is None on a branch with no commit, and `branch` when HEAD is detached. `index_tree` is
    what is staged, with `unmerged` paths as they are on disk. The files of `nested` repositories
    count as plain files. The work in `dirty_submodules` is in no tree of this repository. `unread`
    has the cause for each file or folder that could not be read.
    """

    head: str | None
    branch: str | None
    tree: str
    index_tree: str
    ignored: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    nested: list[str] = field(default_factory=list)
    dirty_submodules: list[str] = field(default_factory=list)
    submodule_changes: tuple[tuple[str, Repository, str, str], ...] = ()  # path, its old and new
    unmerged: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    index_checksum: int = field(default=0, compare=False)
    read_at_ns: int = field(default=0, compare=False)  # a later write has a later time on its file


def gather(
    worktree: Worktree,
    confinement: Policy | None,
    *,
    exclude: Collection[str] = (),
    rescue_to: Path | None = None,
) -> WorktreeSnapshot:
    """Take a snapshot of a worktree, leaving the `exclude` files out of every tree.

    With `rescue_to`, the git directories of nested repositories are moved there.
    """
    checkout = worktree.checkout
    with locked(checkout.git_dir):
        return _gather(checkout, confinement, frozenset(exclude), rescue_to)


def paths_in(repository: Repository, tree: str, paths: Collection[str]) -> list[str]:
    if not paths:
        return []
    git, wanted = repository.git.with_options("--literal-pathspecs"), set(paths)
    only = wanted if len(wanted) <= _MOST_ARGUMENTS else ()
    listing = git.fields("ls-tree", "-r", "-z", "--name-only", tree, "--", *only)
    return [path for path in listing if path in wanted]


def without_paths(repository: Repository, tree: str, paths: Collection[str]) -> str:
    if not (found := paths_in(repository, tree, paths)):
        return tree
    [tree] = repository.trees(tree)
    return edit_tree(repository, tree, removals(found, tree))


def _gather(
    checkout: Checkout,
    confinement: Policy | None,
    exclude: frozenset[str],
    rescue: Path | None,
) -> WorktreeSnapshot:
    assert checkout.root
    view, inside, known = checkout, confinement, None
    if private := find_private(checkout):
        view, inside = private.view(checkout, confinement)
        known = private.start.head or checkout.repository.empty_tree()
    modules, read_at_ns = submodules_of(checkout), time.time_ns() - _CLOCK_TICK_NS
    with scratch_index(view, inside) as scratch:
        checksum = index_checksum(scratch.index)
        gathered, is_partial = _read_files(scratch, modules.keys(), exclude, known)
        uninitialised = gathered.dirty_submodules
        holders: list[str] = []
        if rescue or is_partial:
            skip = {*modules, *uninitialised, *(path.rstrip("/") for path in gathered.ignored)}
            holders, closed = _walk_unreported(checkout.root, skip)
            gathered = replace(gathered, unread=gathered.unread | closed)
        if rescue:
            root = checkout.root
            set_aside = [
                each for each in sorted(holders) if move_nested_git_dir(root, each, rescue)
            ]
            point_at(checkout.root, checkout.git_dir)
            nested = sorted({*gathered.nested, *(path or "." for path in set_aside)})
            gathered = replace(gathered, nested=nested)
            for path in uninitialised:
                move_nested_git_dir(root, path, rescue)
    gathered = replace(gathered, index_checksum=checksum, read_at_ns=read_at_ns)
    for path, module in modules.items():
        gathered = _with_submodule(gathered, checkout, path, module, confinement, rescue)
    if exclude:
        trees = {gathered.tree, gathered.index_tree}
        cleaned = {tree: without_paths(checkout.repository, tree, exclude) for tree in trees}
        return replace(
            gathered, tree=cleaned[gathered.tree], index_tree=cleaned[gathered.index_tree]
        )
    return gathered


def _walk_unreported(root: Path, skip: set[str]) -> tuple[list[str], dict[str, str]]:
    """Return the folders that hold a `.git`, and the unreadable ones with their causes."""
    holders, closed = [], {}
    for path, entry in walk(root, skip=skip.__contains__):
        if isinstance(entry, OSError):
            closed[f"{path}/"] = str(entry.strerror).lower()
        elif entry.name == ".git":
            holders.append(os.path.dirname(path))
    return holders, closed


def _read_files(
    scratch: ScratchIndex, modules: Collection[str], exclude: frozenset[str], known: str | None
) -> tuple[WorktreeSnapshot, bool]:
    """Return a snapshot without checked-out submodules, and whether git's status was partial.

    Its `dirty_submodules` are those that hold files though we never checked them out.
    """
    has_flags = clear_skip_flags(scratch, is_private=known is not None)
    # "dirty" keeps git from running inside other repositories, under their config.
    options = ("--ignored=matching", "--ignore-submodules=dirty")
    status = read_status(scratch, *options)
    if known is None and not has_flags:
        advance_index_time(scratch, status)
    head, branch, unmerged = status.head, status.branch, [each.path for each in status.unmerged]
    gitlinks = list_gitlinks(scratch.git, scratch.git_dir, scratch.index)
    is_staged = bool(status.has_staged or unmerged or not head)
    index_tree = _staged_tree(scratch, status) if is_staged else None

    filled = [
        path
        for path in gitlinks
        if path not in modules
        and is_plain_folder(scratch.root, path)
        and os.listdir(scratch.root / path)
    ]
    names = declared_submodules(scratch.root) if filled else {}
    uninitialised = [path for path in filled if path in names]
    nested: list[str] = []
    found = [path for path in filled if path not in names]
    while found := [
        path
        for path in (*found, *status.repositories)
        if path not in modules and path not in nested
    ]:
        # Git looks into a repository's folder only if the index has a file there.
        nested += found
        blob = scratch.git.text("hash-object", "-w", "--stdin")
        placeholders = [IndexEntry("100644", blob, f"{path}/{_PLACEHOLDER}") for path in found]
        set_entries(scratch.git, [*removals(found, blob), *placeholders])
        status, found = read_status(scratch, *options), []

    add_case_renames(scratch, status)
    new = [path for path in status.untracked if path not in exclude]
    closed = unreadable(scratch, [*new, *(entry.path for entry in status.changed)])
    unread = dict.fromkeys(closed, "permission denied")
    left_out = [*_not_in_lfs(scratch, too_large(scratch, new)), *closed]
    # A submodule's commit is the caller's to decide.
    status.changed = [
        entry
        for entry in status.changed
        if entry.path not in unread
        and (entry.mode != GITLINK or not is_plain_folder(scratch.root, entry.path))
    ]
    new = sorted(set(new).difference(left_out))
    tree = index_tree
    if new or status.changed or status.deleted or status.unmerged:
        left_out += (refused := stage(scratch, status, new))
        unread |= dict.fromkeys(refused, "git refuses the name")
        tree = write_tree(scratch)
    made = [each for each in dict.fromkeys((tree, index_tree)) if each]
    if head and head != known and known is not None:
        scratch.keep([*made, head], known)  # a private git directory has commits of its own
    elif made:
        scratch.keep(made, head and f"{head}^{{tree}}")
    if index_tree is None:
        [index_tree] = scratch.repository.trees(str(head))
    gathered = WorktreeSnapshot(
        head=head,
        branch=branch,
        tree=tree or index_tree,
        index_tree=index_tree,
        ignored=status.ignored,
        left_out=left_out,
        nested=nested,
        dirty_submodules=uninitialised,
        unmerged=unmerged,
        unread=unread,
    )
    return gathered, status.is_partial


def _staged_tree(scratch: ScratchIndex, status: GitStatus) -> str:
    # On a second copy, as writing a tree rewrites the index and loses its time.
    fork = scratch.forked()
    if status.unmerged:
        stage(fork, GitStatus(unmerged=status.unmerged), [])
    return write_tree(fork)


def _not_in_lfs(scratch: ScratchIndex, paths: Iterable[str]) -> list[str]:
    if not (names := nul_terminated(paths)):
        return []
    fields = scratch.git.fields("check-attr", "-z", "--stdin", "filter", stdin=names)
    return [path for path, value in zip(fields[::3], fields[2::3], strict=True) if value != "lfs"]


def _with_submodule(
    outer: WorktreeSnapshot,
    checkout: Checkout,
    path: str,
    module: Checkout,
    confinement: Policy | None,
    rescue: Path | None,
) -> WorktreeSnapshot:
    """Add a submodule to the snapshot. Its commit is recorded only if others can fetch it."""
    assert checkout.root and module.root
    repository = module.repository
    start = repository.resolve(START_REF)
    inner = None
    if is_plain_folder(checkout.root, path) and os.listdir(module.root):
        inner = _gather(module, confinement, frozenset(), rescue)
    head = inner.head if inner else repository.resolve("HEAD")
    has_edits = inner is not None and (
        bool(inner.dirty_submodules)
        or not head
        or {inner.tree, inner.index_tree} != set(repository.trees(head))
    )
    is_dirty = has_edits or is_own_work(
        module, "--branches", "--glob=refs/stas[h]", *filter(None, [head])
    )

    tree = outer.tree
    if recorded := _gitlink_in(checkout.repository, tree, path):
        wanted = head if inner and head and head != start else recorded
        if repository.resolve(wanted) and is_own_work(module, wanted):
            wanted = start or (recorded if wanted != recorded else _shared_parent(module, wanted))
        if wanted != recorded:
            tree = edit_tree(checkout.repository, tree, [IndexEntry(GITLINK, wanted, path)])

    outer = replace(outer, tree=tree, dirty_submodules=outer.dirty_submodules + [path] * is_dirty)
    if inner is None:
        return outer
    changes = [(path, repository, start or head or inner.tree, inner.tree)] * is_dirty
    changes += ((f"{path}/{each[0]}", *each[1:]) for each in inner.submodule_changes)
    return replace(
        outer,
        submodule_changes=(*outer.submodule_changes, *changes),
        ignored=outer.ignored + [f"{path}/{each}" for each in inner.ignored],
        left_out=outer.left_out + [f"{path}/{each}" for each in inner.left_out],
        unread=outer.unread | {f"{path}/{each}": why for each, why in inner.unread.items()},
        nested=outer.nested + [f"{path}/{each}" for each in inner.nested],
    )


def _gitlink_in(repository: Repository, tree: str, path: str) -> str | None:
    git = repository.git.with_options("--literal-pathspecs")
    facts = git.text("ls-tree", "-z", tree, "--", path).partition("\t")[0].split(" ")
    return facts[2] if facts[0] == GITLINK else None


def _shared_parent(module: Checkout, commit: str) -> str:
    """Return the last remote commit below `commit`, for a submodule that the job cloned."""
    listing = module.repository.git.text("rev-list", "--boundary", commit, "--not", "--remotes")
    return next((line[1:] for line in listing.split() if line.startswith("-")), commit)
