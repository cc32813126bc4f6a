"""Rewriting commits onto another base, in the object database."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.git.three_way import merge_branches

_IDENTITY = {
    f"GIT_{role}_{part}": f"%{role[0].lower()}{letter}"
    for role in ("AUTHOR", "COMMITTER")
    for part, letter in (("NAME", "n"), ("EMAIL", "e"), ("DATE", "I"))
}
_FORMAT = "%x00".join(["%H", "%T", "%P", *_IDENTITY.values(), "%B"])


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    identity: dict[str, str]
    message: str


def read_commits(repository: Repository, *revisions: str) -> Iterator[Commit]:
    options = ("--no-commit-header", "--encoding=UTF-8", f"--format={_FORMAT}%x00")
    listing = os.fsdecode(repository.git.run("rev-list", *options, *revisions, "--").stdout)
    for entry in listing.split("\0\n")[:-1]:
        commit, tree, parents, *identity, message = entry.split("\0")
        yield Commit(
            commit, tree, parents.split(), dict(zip(_IDENTITY, identity, strict=True)), message
        )


def _first_parent_chain(repository: Repository, head: str, since: str) -> list[Commit]:
    """Return `head` and its first parents that descend from `since`, oldest first."""
    if head == since:
        return []
    known = {
        each.id: each for each in read_commits(repository, "--ancestry-path", head, f"^{since}")
    }
    chain = [known.get(head) or next(read_commits(repository, "-1", head))]
    while chain[-1].parents and chain[-1].parents[0] in known:
        chain.append(known[chain[-1].parents[0]])
    return chain[::-1]


def rewrite(
    repository: Repository,
    head: str,
    *,
    since: str,
    onto: str,
    new_tree: Callable[[str], str | None],
) -> str:
    """Recreate the commits after `since` on `onto`, each with `new_tree(its tree)`; return the tip.

    A commit with no new tree, or which does not descend from `since`, is folded into the next. One
    that becomes empty is dropped. The same input gives the same commits.
    """
    tip, [tip_tree] = onto, repository.trees(onto)
    for commit in _first_parent_chain(repository, head, since):
        tree = new_tree(commit.tree)
        if tree is None or tree == tip_tree:
            continue
        if (commit.tree, commit.parents) == (tree, [tip]):
            tip = commit.id
        else:
            tip = repository.commit(tree, [tip], commit.message, **commit.identity)
        tip_tree = tree
    return tip


def restack(repository: Repository, head: str, *, base: str, onto: str) -> str:
    """Move the change from `base` to `head` onto `onto`, commit by commit. Raise on a conflict."""
    if conflicts := merge_branches(repository, base, onto, head).conflicts:
        raise GitError("merge-tree", f"conflicts in {', '.join(conflicts[:5])}")
    return replay(repository, head, base=base, onto=onto)


def replay(repository: Repository, head: str, *, base: str, onto: str) -> str:
    """Move the commits like `restack`, but stop after the last one that does not conflict."""

    def moved(tree: str) -> str | None:
        merged = merge_branches(repository, base, onto, tree)
        return None if merged.conflicts else merged.tree

    return rewrite(repository, head, since=base, onto=onto, new_tree=moved)
