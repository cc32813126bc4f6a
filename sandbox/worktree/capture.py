"""Capturing what a user sees in their checkout. Their files, index and stash are not touched."""

from collections import Counter
from typing import NamedTuple

from sandbox.confinement.policy import Policy, enclosing
from sandbox.git.repository import Checkout
from sandbox.git.three_way import changed_paths, with_paths_from
from sandbox.system.paths import stamp
from sandbox.worktree.scan import read_status, stage, too_large, unreadable, write_tree
from sandbox.worktree.scratch_index import scratch_index

MOST_CAPTURED_BYTES = 250 << 20


class CaptureTooLarge(Exception):
    """A refusal to capture. `sizes` has the bytes in each top-level file or folder."""

    def __init__(self, sizes: Counter[str]) -> None:
        self.sizes = sizes


class Snapshot(NamedTuple):
    """A checkout's files as a tree.

    `left_out` lists huge or unreadable new files, nested repositories and edited submodules.
    """

    tree: str
    left_out: list[str]


def capture(checkout: Checkout, policy: Policy) -> Snapshot:
    """Return the checkout's files. Those that `policy` hides are as they were committed."""
    assert checkout.root
    repository, root, rules = checkout.repository, checkout.root.resolve(), policy.rules()
    hides_any = any(rule.kind == "hidden" and root in path.parents for path, rule in rules.items())

    def is_hidden(path: str) -> bool:
        """Go by where the file lies, not by where a link leads."""
        if not hides_any:
            return False
        ruled = place if (place := root / path) in rules else enclosing(place, rules)
        return ruled is not None and rules[ruled].kind == "hidden"

    with scratch_index(checkout, None) as scratch:
        status = read_status(scratch, "--ignore-submodules=none")
        new = [path for path in status.untracked if not is_hidden(path)]
        status.changed = [entry for entry in status.changed if not is_hidden(entry.path)]
        skipped = {*too_large(scratch, new), *unreadable(scratch, new)}
        new = [path for path in new if path not in skipped]
        sizes = Counter[str]()
        for path in (*new, *(entry.path for entry in status.changed)):
            sizes[path.split("/")[0]] += (stamp(root / path) or (0, 0, 0))[2]
        if sizes.total() > MOST_CAPTURED_BYTES:
            raise CaptureTooLarge(sizes)
        refused = stage(scratch, status, new)
        nested = (path for path in status.repositories if not is_hidden(path))
        left_out = sorted({*skipped, *refused, *nested, *status.dirty_submodules})
        differs = status.changed or status.deleted or status.unmerged or new
        if status.head and not (status.has_staged or differs):
            return Snapshot(repository.trees(status.head)[0], left_out)
        tree = write_tree(scratch)
    if hides_any:  # the index may have some
        head = status.head or repository.empty_tree()
        hidden = list(filter(is_hidden, changed_paths(repository, head, tree)))
        tree = with_paths_from(repository, tree, head, hidden)
    return Snapshot(tree, left_out)
