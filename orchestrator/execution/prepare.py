"""Making a worktree ready for a run."""

from dataclasses import replace

from orchestrator.errors import SidebranchError
from orchestrator.execution.rewrite import show_files
from orchestrator.execution.run_context import Site
from orchestrator.execution.surroundings import run_users_command, surroundings
from orchestrator.jobs.workspace import follow_people, pin
from sandbox.git.three_way import merge_preferring_ours
from sandbox.overlay.lineage import overlay_commit, updated, with_overlay
from sandbox.worktree.create import attach
from sandbox.worktree.delete import remove_worktree

_SHOWN_CHARS = 2000


def prepare(site: Site) -> str:
    """Return a commit of what the worktree now holds, which is what the agent begins on."""
    job, workspace = site.job, site.workspace
    job.has_worktree = job.has_worktree and workspace.worktree.exists
    if job.has_branch and site.on_disk is None:
        _take_in_edits(site)
    if job.run.update:
        _bring_in_target(site)
    start = with_overlay(job.repository, job.lineage)
    head = start
    if not job.has_worktree:
        _make_worktree(site, start)
        if job.setup:
            _keep_setup_apart(site, start)
            start = with_overlay(job.repository, job.lineage)
    if site.on_disk:
        show_files(site, start)
    # To a job that only reads, uncommitted work looks as it does to the user.
    wanted = job.lineage.head if job.access == "read" else start
    if site.on_disk or wanted != head:
        attach(workspace.worktree, job.branch, wanted)
    job.has_worktree = job.has_branch = True
    job.run.makes_worktree, job.run.due_tree = False, None
    return start


def _take_in_edits(site: Site) -> None:
    """A person may have worked here while the follow-up was queued."""
    job, workspace = site.job, site.workspace
    gathered = workspace.gather() if job.has_worktree else None
    tip = workspace.branch_tip()
    follow_people(job, gathered, tip)
    replaced = [gathered.head, gathered.index_tree] if gathered else []
    pin(job, *filter(None, [tip, *replaced]))
    site.on_disk = gathered.tree if gathered else None
    site.checkpoint()


def _bring_in_target(site: Site) -> None:
    job = site.job
    if upstream := job.run.update_to or job.repository.resolve(f"refs/heads/{job.target}"):
        job.lineage, conflicts = updated(job.repository, job.lineage, upstream)
        job.conflicted = list(dict.fromkeys([*job.conflicted, *conflicts]))
        job.run.conflicts = conflicts
        pin(job)
        site.events.log(f"[Brought in {job.target}: {len(conflicts)} files conflict.]\n")


def _make_worktree(site: Site, commit: str) -> None:
    job, workspace = site.job, site.workspace
    if job.worktree.exists() or job.worktree.is_symlink():
        message = f"{job.worktree} is in the way of the job's worktree. Move it, then follow up."
        raise SidebranchError("LOCAL_CHANGES", message)
    job.run.makes_worktree = True
    site.checkpoint()
    if len(job.runs) > 1:
        remove_worktree(workspace.worktree, job.worktree_root)  # git may still list a deleted one
    workspace.create(commit, on_branch=True, use_spare=site.settings.spare_worktrees)
    job.included = list(dict.fromkeys([*job.included, *workspace.copy_included()]))
    if job.setup:
        run_setup(site, job.setup)


def run_setup(site: Site, setup: str) -> None:
    site.events.log(f"[Setup: {setup}]\n")
    with surroundings(site) as around:
        outcome = run_users_command(site, around, setup)
    if not outcome.passed:
        raise SidebranchError(
            "SETUP_FAILED",
            f"The setup `{setup[:200]}` failed. Mend it, or what it needs, and try again."
            f" Its output ends:\n{outcome.output[-_SHOWN_CHARS:]}",
        )


def _keep_setup_apart(site: Site, before: str) -> None:
    """What setup wrote joins the overlay, and so is not the job's change."""
    job, repository, lineage = site.job, site.job.repository, site.job.lineage
    gathered = site.workspace.gather()
    job.prepared_ignored = [*gathered.ignored, *gathered.left_out, *gathered.nested]
    site.on_disk = gathered.tree
    tree = merge_preferring_ours(repository, before, lineage.overlay or lineage.base, gathered.tree)
    job.lineage = replace(lineage, overlay=overlay_commit(repository, lineage.base, tree))
    if job.lineage.overlay:
        pin(job)
