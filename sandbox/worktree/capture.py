"""Capturing what a user sees in their checkout. Their files, index and stash are not touched."""

from typing import NamedTuple

from sandbox.git.repository import Checkout
from sandbox.worktree.scan import read_status, stage, too_large, unreadable, write_tree
from sandbox.worktree.scratch_index import scratch_index


class Snapshot(NamedTuple):
    """A checkout's files as a tree.

    `left_out` lists huge or unreadable new files, nested repositories and edited submodules.
    """

    tree: str
    left_out: list[str]


def capture(checkout: Checkout) -> Snapshot:
    with scratch_index(checkout, None) as scratch:
        status = read_status(scratch, "--ignore-submodules=none")
        skipped = {*too_large(scratch, status.untracked), *unreadable(scratch, status.untracked)}
        refused = stage(scratch, status, [path for path in status.untracked if path not in skipped])
        left_out = sorted({*skipped, *refused, *status.repositories, *status.dirty_submodules})
        differs = status.changed or status.deleted or status.unmerged or status.untracked
        if status.head and not (status.has_staged or differs):
            return Snapshot(checkout.repository.trees(status.head)[0], left_out)
        return Snapshot(write_tree(scratch), left_out)
