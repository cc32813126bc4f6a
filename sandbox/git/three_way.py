"""Three-way merges with a stated base, computed in the object database: no file is touched."""

import os
import tempfile
from collections.abc import Collection
from typing import NamedTuple

from sandbox.git.repository import Repository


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


def merge_preferring_ours(repository: Repository, base: str, ours: str, theirs: str) -> str:
    """As `merge_trees`, but a file that conflicts is taken whole from `ours`."""
    tree, conflicts = merge_trees(repository, base, ours, theirs)
    return with_paths_from(repository, tree, ours, conflicts) if conflicts else tree


def changed_paths(repository: Repository, old: str, new: str) -> list[str]:
    """Every path that differs; a rename counts as both of its names."""
    return repository.git.fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)


def with_paths_from(repository: Repository, tree: str, source: str, paths: Collection[str]) -> str:
    """`tree`, with exactly these files as `source` has them or lacks them."""
    wanted = set(paths)
    fields = repository.git.fields("diff-tree", "-r", "-z", "--no-renames", tree, source)
    entries = []
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, blob, _ = header.split(" ")
        if path in wanted:
            entries.append(f"{mode} {blob}\t{path}\0")
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        git = repository.git.with_env(GIT_INDEX_FILE=f"{folder}/index")
        git = git.with_options("-c", "core.splitIndex=false")
        git.run("read-tree", tree)
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(sorted(entries))))
        return git.text("write-tree")
