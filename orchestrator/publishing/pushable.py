"""Which commit may leave this machine: the job's own changes, on the user's real history."""

from orchestrator.errors import SidebranchError
from orchestrator.jobs.records import JobRecord, name_some
from orchestrator.review.proposal import needs_uncommitted
from sandbox.git.restack import restack
from sandbox.git.three_way import merge_trees
from sandbox.landing.checkout_update import Step
from sandbox.overlay.lineage import Lineage, has_overlay


def publishable(job: JobRecord, target: str | None, target_tips: list[str]) -> Lineage:
    """`head` is the commit to push, and `base` what it sits on.

    That is the branch as it is, unless its base is no commit of the target's (the first of
    `target_tips`, then its copies on the remote): then its changes move to the target's tip.
    """
    repository, base, head = job.repository, job.lineage.base, job.lineage.head
    is_on_target = any(repository.is_ancestor(base, tip) for tip in target_tips)
    if (
        (is_on_target or not target_tips)
        and repository.is_ancestor(base, head)
        and not has_overlay(repository, head, "--remotes")
        and not job.lineage.holds_uncommitted
    ):
        return Lineage(base, head)

    onto = next(iter(target_tips), job.capture.head if job.capture else base)
    conflicts = merge_trees(repository, base, onto, head).conflicts
    if conflicts and not job.lineage.holds_uncommitted:
        raise SidebranchError(
            "MERGE_CONFLICT",
            f"Job {job.id} conflicts with {target} in {name_some(conflicts)}. Have that"
            " resolved with `sidebranch follow-up --update`, then publish.",
            paths=conflicts,
        )
    *change, onto_tree = repository.trees(base, head, onto)
    conflicts = conflicts or needs_uncommitted(job, Step(*change), onto, onto_tree)
    if not conflicts:
        moved = restack(repository, head, base=base, onto=onto)
        if not has_overlay(repository, moved, "--remotes"):
            return Lineage(onto, moved)
    where = f" in {name_some(conflicts)}" if conflicts else ""
    raise SidebranchError(
        "DEPENDS_ON_UNCOMMITTED",
        f"Job {job.id} builds on work that you have not committed{where}, and that is never"
        " pushed. Commit it, then publish again.",
        paths=conflicts,
    )
