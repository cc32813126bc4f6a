"""A branch's own change as stored commits, and moving its base.

The change is two stored commits, never a search of history, which an amend would defeat:

    base --- head        own change: `git diff base head`
      \\
       overlay           base, plus what is on disk but not the branch's own:
                         the user's uncommitted work, and what setup wrote

No ref may lead to an overlay. Every commit that adds one is made by `overlay_commit`, whose message
marks it. Where a change builds on the overlay, its branch has only the rest: see `branch_tip`.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sandbox.git.registry import HiddenHead
from sandbox.git.repository import USERS_REFS, Repository
from sandbox.git.restack import read_commits, replay, rewrite
from sandbox.git.three_way import Labels, merge_branches, merge_preferring_ours

OVERLAY_MESSAGE = "Uncommitted work, as it was when the job started"


@dataclass(frozen=True)
class Lineage:
    """A change's commits. `holds_uncommitted` means that the overlay had to join `base`."""

    base: str
    head: str
    overlay: str | None = None
    holds_uncommitted: bool = False


class Upstream(NamedTuple):
    """A branch's target, and the prefix of the refs that a confined run fetched."""

    branch: str
    fetched: str


def with_base(repository: Repository, lineage: Lineage, base: str) -> Lineage:
    """Return the lineage on a new base, as after a merge. What `base` has leaves the overlay."""
    overlay = None
    if lineage.overlay:
        tree = merge_preferring_ours(repository, lineage.base, base, lineage.overlay)
        overlay = overlay_commit(repository, base, tree)
    return replace(lineage, base=base, overlay=overlay)


def overlay_commit(repository: Repository, base: str, tree: str) -> str | None:
    if repository.trees(base) == [tree]:
        return None
    return repository.commit(tree, [base], OVERLAY_MESSAGE)


def has_overlay(repository: Repository, head: str, *known: str) -> bool:
    """Return whether an overlay commit, of any job, is in `head` and not in `known`."""
    search = ("--fixed-strings", f"--grep={OVERLAY_MESSAGE}", "-1")
    return bool(repository.git.text("rev-list", *search, head, "--not", *known, "--"))


def committed_part(repository: Repository, commit: str) -> str:
    """Return `commit`, or if its history has an overlay, the newest ancestor that is free of it."""
    # The last parent of a merge is the target's side.
    while has_overlay(repository, commit, *USERS_REFS):
        parents = repository.git.text("rev-parse", f"{commit}^@").split()
        commit = parents[-1] if parents else repository.commit(repository.empty_tree(), [], "Empty")
    return commit


def branch_tip(repository: Repository, lineage: Lineage) -> str:
    """Return the commit for the branch: the head, less what builds on uncommitted work."""
    if not lineage.holds_uncommitted:
        return lineage.head
    base, onto = lineage.base, committed_part(repository, lineage.base)
    new_tree = partial(merge_preferring_ours, repository, base, onto)
    return rewrite(repository, lineage.head, since=base, onto=onto, new_tree=new_tree)


def without_overlay(repository: Repository, lineage: Lineage, tree: str) -> str:
    """Return `tree` less the overlay. A file whose change builds on it is as it was committed."""
    whole = lineage.overlay or lineage.base
    committed = committed_part(repository, lineage.base)
    return merge_preferring_ours(repository, whole, committed, tree)


def commits_without_overlay(repository: Repository, lineage: Lineage, tip: str, known: str) -> str:
    """Return `tip`, or if a commit that `known` lacks has any of the overlay, a copy without it."""
    new_tree, base = partial(without_overlay, repository, lineage), lineage.base
    new = read_commits(repository, tip, "--not", known, base)
    if all(new_tree(each.tree) == each.tree for each in new) and not has_overlay(
        repository, tip, known
    ):
        return tip
    base = committed_part(repository, base)
    goes_on = repository.is_ancestor(base, known) and repository.is_ancestor(known, tip)
    since = known if goes_on else base
    return rewrite(repository, tip, since=since, onto=since, new_tree=new_tree)


def with_hidden(repository: Repository, tip: str, head: HiddenHead) -> str:
    """Return the hidden commit, with what people have committed on the real HEAD, now `tip`."""
    if head.shown == head.commit:
        return tip

    def new_tree(tree: str) -> str:
        return merge_preferring_ours(repository, head.shown, tree, head.commit)

    return rewrite(repository, tip, since=head.shown, onto=head.commit, new_tree=new_tree)


def with_overlay(repository: Repository, lineage: Lineage) -> str:
    """Return a commit of what the worktree should hold: the head, with the overlay on top."""
    if lineage.overlay is None or lineage.head == lineage.base:
        return lineage.overlay or lineage.head
    tree = merge_preferring_ours(repository, lineage.base, lineage.head, lineage.overlay)
    return overlay_commit(repository, lineage.head, tree) or lineage.head


def advance_base(repository: Repository, lineage: Lineage, upstream: str) -> Lineage:
    """Advance the base, so that the commits up to `upstream` do not count as the branch's own."""
    fork = repository.merge_base(lineage.base, upstream)
    if fork == upstream:
        return lineage
    base = upstream
    if fork and fork != lineage.base:
        tree = merge_preferring_ours(repository, fork, upstream, lineage.base)
        if repository.trees(upstream) != [tree]:
            base = repository.commit(tree, [lineage.base, upstream], "Base of the job")
    return with_base(repository, lineage, base)


def follow_target(
    repository: Repository, lineage: Lineage, tip: str, target: Upstream | None
) -> Lineage:
    """Advance the base past any rebase on the target, or merge with it, made with plain git."""
    if target is None:
        return lineage
    ref, fields = f"refs/heads/{target.branch}", "--format=%(refname) %(objectname) %(upstream)"
    # Until the branch itself has moved, only a merge into the local target is news.
    remotes = ("refs/remotes/", target.fetched) if tip != lineage.head else ()
    patterns = [f"{prefix}*/{target.branch}" for prefix in remotes]
    listing = repository.git.text("for-each-ref", fields, ref, *patterns)
    tips: dict[str, bool] = {}  # with whether it is a remote's
    for name, commit, upstream in (line.split(" ") for line in listing.split("\n") if line):
        if name == ref or not name.startswith(ref):
            tips.setdefault(commit, name != ref)
        if name == ref and remotes and upstream and (found := repository.resolve(upstream)):
            tips.setdefault(found, True)
    for commit, is_remote in tips.items():
        shared = commit != lineage.base and repository.merge_base(commit, tip)
        # The branch's own commits stay its own when somebody pushes them.
        if shared and not (is_remote and _has_own_commits(repository, lineage, shared)):
            lineage = advance_base(repository, lineage, shared)
    return lineage


def _has_own_commits(repository: Repository, lineage: Lineage, shared: str) -> bool:
    return lineage.head != lineage.base and repository.is_ancestor(lineage.head, shared)


def merge_upstream(
    repository: Repository, lineage: Lineage, upstream: str, message: str, labels: Labels
) -> tuple[Lineage, list[str]]:
    """Merge `upstream` into the branch. Return the lineage, and the paths with conflict markers.

    In those, `labels` stand for the branch and for `upstream`.
    """
    if repository.is_ancestor(upstream, lineage.head):
        return lineage, []
    moved = advance_base(repository, lineage, upstream)
    merged = merge_branches(repository, lineage.base, lineage.head, moved.base, labels)
    head = repository.commit_work(merged.tree, [lineage.head, moved.base], message)
    return replace(moved, head=head), merged.conflicts


def rebase_onto(
    repository: Repository, lineage: Lineage, upstream: str, message: str, labels: Labels
) -> tuple[Lineage, list[str]]:
    """Rebase the change on `upstream`, without what only the old base has. See `merge_upstream`."""
    head = replay(repository, lineage.head, base=lineage.base, onto=upstream)
    merged = merge_branches(
        repository, lineage.base, upstream, lineage.head, (labels[1], labels[0])
    )
    if repository.trees(head) != [merged.tree]:
        head = repository.commit_work(merged.tree, [head], message)
    return replace(with_base(repository, lineage, upstream), head=head), merged.conflicts
