"""Telling a branch's own change from all else that its worktree holds.

The change is two stored commits, never a search of history, which an amend would defeat:

    base --- head        own change: `git diff base head`
      \\
       overlay           base, plus what is on disk but not the branch's own:
                         the user's uncommitted work, and what setup wrote
"""

from dataclasses import dataclass, replace

from sandbox.git.repository import Repository
from sandbox.git.three_way import merge_preferring_ours, merge_trees

OVERLAY_MESSAGE = "Uncommitted work, as it was when the job started"


@dataclass(frozen=True)
class Lineage:
    """With `holds_uncommitted` the overlay could not be taken out, and is part of `base`."""

    base: str
    head: str
    overlay: str | None = None
    holds_uncommitted: bool = False


def with_base(repository: Repository, lineage: Lineage, base: str) -> Lineage:
    """Move the base, as after a merge. What it now has is no longer overlay."""
    overlay = None
    if lineage.overlay:
        tree = merge_preferring_ours(repository, lineage.base, base, lineage.overlay)
        overlay = overlay_commit(repository, base, tree)
    return replace(lineage, base=base, overlay=overlay)


def overlay_commit(repository: Repository, base: str, tree: str) -> str | None:
    if repository.trees(base) == [tree]:
        return None
    return repository.commit(tree, [base], OVERLAY_MESSAGE)


def with_overlay(repository: Repository, lineage: Lineage) -> str:
    """A commit of what the worktree should hold: the head, with the overlay on top."""
    if lineage.overlay is None or lineage.head == lineage.base:
        return lineage.overlay or lineage.head
    tree = merge_preferring_ours(repository, lineage.base, lineage.head, lineage.overlay)
    return overlay_commit(repository, lineage.head, tree) or lineage.head


def including(repository: Repository, lineage: Lineage, upstream: str) -> Lineage:
    """Move the base so that the commits up to `upstream` do not count as the branch's own."""
    fork = repository.merge_base(lineage.base, upstream)
    if fork == upstream:
        return lineage
    base = upstream
    if fork and fork != lineage.base:
        tree = merge_preferring_ours(repository, fork, upstream, lineage.base)
        if repository.trees(upstream) != [tree]:
            base = repository.commit(tree, [lineage.base, upstream], "Base of the job")
    return with_base(repository, lineage, base)


def following(repository: Repository, lineage: Lineage, tip: str, target: str | None) -> Lineage:
    """Allow for a rebase on the target, or a merge with it, that someone made with plain git."""
    target_tip = repository.resolve(f"refs/heads/{target}") if target else None
    if target_tip is None or target_tip == lineage.base:
        return lineage
    shared = repository.merge_base(target_tip, tip)
    return including(repository, lineage, shared) if shared else lineage


def updated(repository: Repository, lineage: Lineage, upstream: str) -> tuple[Lineage, list[str]]:
    """Merge `upstream` into the branch. The paths returned are left with conflict markers."""
    if repository.is_ancestor(upstream, lineage.head):
        return lineage, []
    moved = including(repository, lineage, upstream)
    merged = merge_trees(repository, lineage.base, lineage.head, moved.base)
    head = repository.commit(merged.tree, [lineage.head, moved.base], "Bring in the target")
    return replace(moved, head=head), merged.conflicts
