"""Working out a branch's own change from what its worktree holds."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sandbox.git.repository import Repository
from sandbox.git.restack import rewrite
from sandbox.git.three_way import changed_paths, merge_trees, with_paths_from
from sandbox.overlay.lineage import Lineage, Upstream, committed_part, follow_target, overlay_commit


@dataclass(frozen=True)
class Separator:
    """Separates a branch's own change from its overlay.

    `captured` is the user's HEAD and a commit of their uncommitted work. `secret` paths enter no
    commit.
    """

    repository: Repository
    target: Upstream | None
    captured: tuple[str, str] | None
    secret: Collection[str]

    def after_run(self, lineage: Lineage, start: str, tip: str, tree: str, message: str) -> Lineage:
        """Return the lineage after an agent began on `start`, and left `tip` and `tree`."""
        untouched = tip in (start, lineage.head)
        if untouched and self.repository.trees(start) == [tree]:
            return lineage
        since, onto = start, lineage.head
        if not untouched:
            moved = follow_target(self.repository, lineage, tip, self.target)
            if moved.base != lineage.base:
                lineage, since, onto = moved, moved.base, moved.base
        lineage, is_inseparable = self._separate(lineage, tree)
        if is_inseparable:
            lineage, onto = _with_overlay_in_base(lineage), since
        elif untouched:
            tip = since
        return self._commit_own_change(lineage, since, onto, tip, tree, message)

    def after_person(self, lineage: Lineage, tip: str, tree: str | None, message: str) -> Lineage:
        """Return the lineage after a person's edits or git commands.

        `tree` is None without a worktree. Unlike an agent, a person who removes the overlay has not
        changed the job by that.
        """
        if tree is None:
            [tree] = self.repository.trees(tip)
            if self._own_tree(lineage, tree) is None:
                return replace(lineage, head=tip)
        elif self._own_tree(lineage, tree) is None:
            lineage = _with_overlay_in_base(lineage)
            head = self.repository.commit_work(tree, [tip, lineage.base], message)
            return replace(lineage, head=head)
        return self._commit_own_change(lineage, lineage.base, lineage.base, tip, tree, message)

    def _own_tree(self, lineage: Lineage, tree: str) -> str | None:
        if self.secret:
            # The base may have gained one since, by a merge with the target.
            tree = with_paths_from(self.repository, tree, lineage.base, self.secret)
        if lineage.overlay is None:
            return tree
        merged = merge_trees(self.repository, lineage.overlay, lineage.base, tree)
        return None if merged.conflicts else merged.tree

    def _separate(self, lineage: Lineage, tree: str) -> tuple[Lineage, bool]:
        """Return the lineage, and True if the change builds on or undoes uncommitted work.

        A file that only setup wrote, such as a lock file, moves from the overlay into the change if
        the change builds on it.
        """
        repository, base = self.repository, lineage.base
        while overlay := lineage.overlay:
            own, paths = merge_trees(repository, overlay, base, tree)
            if not paths:
                restored = merge_trees(repository, base, own, overlay).tree
                paths = [] if restored == tree else changed_paths(repository, restored, tree)
            if not paths:
                break
            captured = changed_paths(repository, *self.captured) if self.captured else []
            from_setup = set(paths).difference(captured) & set(
                changed_paths(repository, base, overlay)
            )
            if not from_setup:
                return lineage, True
            smaller = with_paths_from(repository, overlay, base, from_setup)
            lineage = replace(lineage, overlay=overlay_commit(repository, base, smaller))
        return lineage, False

    def _commit_own_change(
        self, lineage: Lineage, since: str, onto: str, tip: str, tree: str, message: str
    ) -> Lineage:
        repository = self.repository
        head = tip
        if lineage.overlay or self.secret or not repository.is_ancestor(onto, tip):
            head = rewrite(
                repository,
                tip,
                since=since,
                onto=onto,
                new_tree=lambda each: self._own_tree(lineage, each),
            )
        own = self._own_tree(lineage, tree)
        assert own, "the callers have dealt with a tree that can't be separated"
        if repository.trees(head) != [own]:
            head = repository.commit_work(own, [head], message)
        is_unmarked = lineage.holds_uncommitted and committed_part(repository, head) == head
        if is_unmarked and not repository.is_ancestor(lineage.base, head):
            head = repository.commit_work(own, [head, lineage.base], message)  # which marks it
        return replace(lineage, head=head)


def _with_overlay_in_base(lineage: Lineage) -> Lineage:
    return Lineage(lineage.overlay or lineage.base, lineage.head, None, holds_uncommitted=True)
