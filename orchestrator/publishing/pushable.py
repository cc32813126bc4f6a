"""Choosing the commits to push: the job's own changes, on the user's real history."""

from orchestrator.errors import SidebranchError
from orchestrator.jobs.records import JobRecord, name_some
from orchestrator.review.proposal import needs_uncommitted
from sandbox.git.changes import list_changes
from sandbox.git.restack import read_commits, restack
from sandbox.git.risks import find_risks
from sandbox.git.three_way import merge_trees
from sandbox.landing.checkout_update import Step
from sandbox.overlay.lineage import Lineage, has_overlay


def commits_to_publish(job: JobRecord, target: str | None, target_tips: list[str]) -> Lineage:
    """Return the commit to push as `head`, and the commit that it is based on as `base`.

    The branch goes as it is if its base is in the history of one of `target_tips`, which are the
    target's local and remote tips. Otherwise its changes are rebased onto the first of them.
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


def refuse_removed_secrets(job: JobRecord, pushed: Lineage) -> None:
    """Refuse a secret that one commit adds and a later one removes, as no review showed it."""
    repository, span = job.repository, f"{pushed.base}..{pushed.head}"
    commits = list(read_commits(repository, "--no-merges", span, "--not", "--remotes"))
    if not commits[1:] or any(each.code == "LIKELY_SECRET" for each in job.warnings):
        return
    for commit in commits:
        parent = commit.parents[0] if commit.parents else repository.empty_tree()
        changes = list_changes(repository, parent, commit.id)
        if found := dict(find_risks(repository, parent, commit.id, changes)).get("LIKELY_SECRET"):
            raise SidebranchError(
                "INVALID_ARGUMENT",
                f"{found}, in commit {commit.id[:12]} of job {job.id}. A later one removed it."
                " Publish with squash, which pushes only the result.",
            )
