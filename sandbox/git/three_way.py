"""Three-way merges with a stated base, computed in the object database: no file is touched."""

import os
import re
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from sandbox.git.client import Git, GitError
from sandbox.git.repository import Repository, is_object_id

# Any other driver is a program, which a job may have written.
_OWN_DRIVER = re.compile(rb"(?<=\s)merge=(?!(union|binary|text)(\s|$))\S*")


class MergedTree(NamedTuple):
    """A merge's result. If there are `conflicts`, `tree` holds those paths with markers."""

    tree: str
    conflicts: list[str]


MergeFunction = Callable[[Repository, str, str, str], MergedTree]


def merge_trees(repository: Repository, base: str, ours: str, theirs: str) -> MergedTree:
    """Apply the change from `base` to `theirs` to `ours`. Each is a commit or a tree.

    Merge attributes are ignored, since under `merge=union` no line could be taken out of a change.
    """
    return _merge(repository, repository.git, base, ours, theirs)[0]


def merge_branches(repository: Repository, base: str, ours: str, theirs: str) -> MergedTree:
    """Merge like `merge_trees`, but obey the built-in `merge` attributes that `ours` sets."""
    merged, joined_lines = _merge(repository, repository.git, base, ours, theirs)
    if not joined_lines or not (files := _attribute_files(repository, ours)):
        return merged
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        for path, content in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(_OWN_DRIVER.sub(b"merge", content))
        places = (f"--git-dir={repository.common_dir}", f"--work-tree={folder}")
        git = Git(Path(folder), places, {"GIT_INDEX_FILE": f"{folder}/.git"})
        return _merge(repository, git, base, ours, theirs)[0]


def _attribute_files(repository: Repository, tree: str) -> dict[str, bytes]:
    """Return the tree's .gitattributes files by path, or none if none affects merging."""
    listing = repository.git.fields("ls-tree", "-r", "-z", "--name-only", tree)
    files = {
        path: repository.git.run("cat-file", "blob", f"{tree}:{path}").stdout
        for path in listing
        if f"/{path}".endswith("/.gitattributes") and "/../" not in f"/{path}"
    }
    return files if any(re.search(b"merge|binary", each) for each in files.values()) else {}


def _merge(
    repository: Repository, git: Git, base: str, ours: str, theirs: str
) -> tuple[MergedTree, bool]:
    """Return the merged tree, and whether both sides changed lines of the same file."""
    base, ours, theirs = repository.trees(base, ours, theirs)
    if base == ours or ours == theirs:
        return MergedTree(theirs, []), False
    if base == theirs:
        return MergedTree(ours, []), False

    # git 2.39 can't be told a merge base, so give it a history that has only that one.
    root = repository.commit(base, [], "base")
    sides = [repository.commit(tree, [root], "side") for tree in (ours, theirs)]
    options = ("--write-tree", "--name-only", "--messages", "-z")
    git = git.with_options("-c", "merge.renormalize=false")  # which would run filters
    output = git.run("merge-tree", *options, *sides, ok=(0, 1))
    tree, *rest = os.fsdecode(output.stdout).split("\0")
    if not is_object_id(tree) or (output.status and "" not in rest):
        raise GitError("merge-tree", output.stderr.decode(errors="replace").strip() or "no answer")
    conflicts = []
    if output.status:
        end = rest.index("")
        # Some conflicts, such as a split directory rename, name their path only in the messages.
        conflicts = rest[:end] or rest[end + 2 : end + 3]
    return MergedTree(tree, conflicts), "Auto-merging" in rest


def merge_preferring_ours(repository: Repository, base: str, ours: str, theirs: str) -> str:
    """Merge like `merge_trees`, but take each conflicting file whole from `ours`."""
    tree, conflicts = merge_trees(repository, base, ours, theirs)
    return with_paths_from(repository, tree, ours, conflicts) if conflicts else tree


def changed_paths(repository: Repository, old: str, new: str) -> list[str]:
    """Return every path that differs. A rename counts as both of its names."""
    return repository.git.fields("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, new)


def with_paths_from(repository: Repository, tree: str, source: str, paths: Collection[str]) -> str:
    """Return `tree` with each of `paths` as it is in `source`, or removed if it is absent there."""
    wanted = set(paths)
    fields = repository.git.fields("diff-tree", "-r", "-z", "--no-renames", tree, source)
    entries = []
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, blob, _ = header.split(" ")
        if path in wanted:
            entries.append(f"{mode} {blob}\t{path}\0")
    if not entries:
        return repository.trees(tree)[0]
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        git = repository.git.with_env(GIT_INDEX_FILE=f"{folder}/index")
        git = git.with_options("-c", "core.splitIndex=false")
        git.run("read-tree", tree)
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(sorted(entries))))
        return git.text("write-tree")
