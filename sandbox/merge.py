"""Three-way merges with a stated base, computed in the object database: no file is touched."""

import os
from typing import NamedTuple

from sandbox.repository import Repository


class Merged(NamedTuple):
    """If there are `conflicts`, `tree` holds those paths with markers."""

    tree: str
    conflicts: list[str]


def merge_trees(repository: Repository, base: str, ours: str, theirs: str) -> Merged:
    """Bring the change from `base` to `theirs` into `ours`. Each is a commit or a tree."""
    base, ours, theirs = repository.trees(base, ours, theirs)
    if base == ours or ours == theirs:
        return Merged(theirs, [])
    if base == theirs:
        return Merged(ours, [])
    # git 2.39 can't be told a merge base, so give it a history that has only that one.
    root = repository.commit(base, [], "base")
    sides = [repository.commit(tree, [root], "side") for tree in (ours, theirs)]
    output = repository.git.run(
        "merge-tree", "--write-tree", "--name-only", "-z", *sides, ok=(0, 1)
    )
    tree, *rest = os.fsdecode(output.stdout).split("\0")
    if output.status == 0:
        return Merged(tree, [])
    end = rest.index("")
    # Some conflicts, such as a split directory rename, name their path only in the messages.
    return Merged(tree, rest[:end] or rest[end + 2 : end + 3])
