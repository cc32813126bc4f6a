"""Three-way merges with a stated base, computed in the object database: no file is touched."""

import os
import re
import tempfile
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from sandbox.git.client import Git, GitError
from sandbox.git.index import IndexEntry, edit_tree, nul_terminated, removals
from sandbox.git.repository import Repository, is_object_id

_MERGE_SECONDS = 120  # a driver may wait for ever


class MergedTree(NamedTuple):
    """A merge's result. If there are `conflicts`, `tree` holds those paths with markers."""

    tree: str
    conflicts: list[str]

    @property
    def named_conflicts(self) -> list[str]:
        """The paths as the two sides have them, also where git has moved a file out of the way."""
        return sorted({re.sub(r"~[0-9a-f]{40,64}$", "", each) for each in self.conflicts})


Labels = tuple[str, str]
MergeFunction = Callable[[Repository, str, str, str], MergedTree]


def merge_trees(repository: Repository, base: str, ours: str, theirs: str) -> MergedTree:
    """Apply the change from `base` to `theirs` to `ours`. Each is a commit or a tree.

    Merge attributes are ignored, since under `merge=union` no line could be taken out of a change.
    """
    merged, joined = _merge(repository, git := repository.git, base, ours, theirs)
    if not (kinds := _merge_attributes(git, joined)):  # the user's own files of them still apply
        return merged
    for kind in kinds:
        git = git.with_options("-c", f"merge.{kind}.driver=git merge-file %A %O %B || exit 1")
    return _merge(repository, git, base, ours, theirs)[0]


def _merge_attributes(git: Git, paths: list[str]) -> set[str]:
    """Return the values of `merge` for these paths, except those that mean a plain text merge."""
    query = ("check-attr", "-z", "--stdin", "merge")
    found = git.fields(*query, stdin=nul_terminated(paths)) if paths else []
    return set(found[2::3]) - {"unspecified", "set", "text"}


def merge_branches(
    repository: Repository, base: str, ours: str, theirs: str, labels: Labels | None = None
) -> MergedTree:
    """Merge like `merge_trees`, but obey the `merge` attributes of `ours`, drivers included.

    `labels` name the two sides in conflict markers.
    """
    merged, joined = _merge(repository, repository.git, base, ours, theirs, labels)
    if not joined:
        return merged
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as name:
        (folder := Path(name, "files")).mkdir()
        places = (f"--git-dir={repository.common_dir}", f"--work-tree={folder}")
        variables = {"GIT_INDEX_FILE": f"{name}/index", "GIT_LFS_SKIP_SMUDGE": "1"}
        git = Git(folder, (*places, "-c", "core.splitIndex=false"), variables)
        if attributes := _attribute_files(repository, ours):
            git.run("read-tree", "--no-sparse-checkout", ours)
            git.run("checkout-index", "-z", "--stdin", stdin=nul_terminated(attributes))
        if not (kinds := _merge_attributes(git, joined)):
            return merged
        if kinds - {"unset", "binary", "union"}:
            _check_out_for_drivers(repository, git, ours, attributes)
        return _merge(repository, git, base, ours, theirs, labels)[0]


def _attribute_files(repository: Repository, tree: str) -> list[str]:
    listing = repository.git.fields("ls-tree", "-r", "-z", "--name-only", tree)
    return [path for path in listing if f"/{path}".endswith("/.gitattributes")]


def _check_out_for_drivers(
    repository: Repository, git: Git, ours: str, attributes: list[str]
) -> None:
    """Fill git's folder with the user's own files, since a driver may be one of their scripts.

    It is never a job's version. What is not tracked, such as `node_modules`, is linked.
    """
    users = repository.resolve("HEAD") or repository.empty_tree()
    paths = [*attributes, *_attribute_files(repository, users)]
    git.run("read-tree", "--no-sparse-checkout", with_paths_from(repository, users, ours, paths))
    git.run("checkout-index", "--all", "--force")
    for entry in repository.root.iterdir():
        if entry.is_dir() and not os.path.lexists(git.directory / entry.name):
            (git.directory / entry.name).symlink_to(entry)


def _merge(
    repository: Repository,
    git: Git,
    base: str,
    ours: str,
    theirs: str,
    labels: Labels | None = None,
) -> tuple[MergedTree, list[str]]:
    """Return the merged tree, and the files in which both sides changed lines."""
    base, ours, theirs = repository.trees(base, ours, theirs)
    if base == ours or ours == theirs:
        return MergedTree(theirs, []), []
    if base == theirs:
        return MergedTree(ours, []), []

    # git 2.39 can't be told a merge base, so give it a history that has only that one.
    root = repository.commit(base, [], "base")
    sides = [repository.commit(tree, [root], "side") for tree in (ours, theirs)]
    options = ("--write-tree", "--name-only", "--messages", "-z")
    git = git.with_options("-c", "merge.renormalize=false")  # which would run filters
    output = git.run("merge-tree", *options, *sides, ok=(0, 1), timeout=_MERGE_SECONDS)
    tree, *rest = os.fsdecode(output.stdout).split("\0")
    if not is_object_id(tree) or (output.status and "" not in rest):
        raise GitError("merge-tree", output.stderr.decode(errors="replace").strip() or "no answer")
    conflicts = []
    if output.status:
        end = rest.index("")
        # Some conflicts, such as a split directory rename, name their path only in the messages.
        conflicts = rest[:end] or rest[end + 2 : end + 3]
    merged = MergedTree(tree, conflicts)
    if conflicts and labels:
        merged = _relabel(repository, merged, dict(zip(sides, labels, strict=True)))
    return merged, [a for a, b in pairwise(rest) if b == "Auto-merging"]


def _relabel(repository: Repository, merged: MergedTree, labels: dict[str, str]) -> MergedTree:
    """Replace the sides' commit ids, which git writes in markers and in moved files' names."""
    git, tree, entries = repository.git, merged.tree, list[IndexEntry]()
    renamed = {path: path for path in merged.conflicts}
    listing = git.fields("ls-tree", "-r", "-z", tree)
    paths = {each.partition("\t")[2] for each in listing}
    for header, _, path in (each.partition("\t") for each in listing):
        mode, kind, blob = header.split(" ")
        if path not in renamed or kind != "blob":
            continue
        content = git.run("cat-file", "blob", blob).stdout
        for commit, label in labels.items():
            content = content.replace(commit.encode(), os.fsencode(label))
            if (name := renamed[path].replace(commit, label.replace("/", "_"))) not in paths:
                renamed[path] = name
        blob = git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
        entries += [*removals([path], tree), IndexEntry(mode, blob, renamed[path])]
    return MergedTree(edit_tree(repository, tree, entries), list(renamed.values()))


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
    return _with_entries(repository, tree, entries)


def read_file(repository: Repository, tree: str, path: str) -> str | None:
    """Return a file's content, in a form that `with_contents` stores as the same bytes."""
    found = repository.git.run("cat-file", "blob", f"{tree}:{path}", ok=(0, 128))
    return None if found.status else os.fsdecode(found.stdout)


def with_contents(repository: Repository, tree: str, contents: Mapping[str, str]) -> str:
    """Return `tree` with these contents in files that it has."""
    git, entries = repository.git.with_options("--literal-pathspecs"), []
    for path, text in contents.items():
        mode = git.text("ls-tree", "--format=%(objectmode)", tree, "--", path)
        blob = git.text("hash-object", "-w", "--no-filters", "--stdin", stdin=os.fsencode(text))
        entries.append(f"{mode} {blob}\t{path}\0")
    return _with_entries(repository, tree, entries)


def _with_entries(repository: Repository, tree: str, entries: list[str]) -> str:
    if not entries:
        return repository.trees(tree)[0]
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        git = repository.git.with_env(GIT_INDEX_FILE=f"{folder}/index")
        git = git.with_options("-c", "core.splitIndex=false")
        git.run("read-tree", tree)
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(sorted(entries))))
        return git.text("write-tree")
