"""Making a worktree ready for a run."""

from dataclasses import replace

from orchestrator.errors import SidebranchError
from orchestrator.execution.rewrite import show_files
from orchestrator.execution.run_context import RunContext
from orchestrator.execution.surroundings import run_users_command, surroundings
from orchestrator.jobs.workspace import follow_people, pin
from sandbox.git.three_way import merge_preferring_ours
from sandbox.overlay.lineage import overlay_commit, updated, with_overlay
from sandbox.worktree.create import attach
from sandbox.worktree.delete import remove_worktree

_SHOWN_CHARS = 2000


def prepare(context: RunContext) -> str:
    """Return a commit of what the worktree now holds, which is what the agent begins on."""
    job, workspace = context.job, context.workspace
    job.has_worktree = job.has_worktree and workspace.worktree.exists
    if job.has_branch and context.on_disk is None:
        _take_in_edits(context)
    if job.run.update:
        _bring_in_target(context)
    start = with_overlay(job.repository, job.lineage)
    head = start
    if not job.has_worktree:
        _make_worktree(context, start)
        if job.setup:
            _keep_setup_apart(context, start)
            start = with_overlay(job.repository, job.lineage)
    if context.on_disk:
        show_files(context, start)
    # To a job that only reads, uncommitted work looks as it does to the user.
    wanted = job.lineage.head if job.access == "read" else start
    if context.on_disk or wanted != head:
        attach(workspace.worktree, job.branch, wanted)
    job.has_worktree = job.has_branch = True
    job.run.makes_worktree, job.run.due_tree = False, None
    return start


def _take_in_edits(context: RunContext) -> None:
    """A person may have worked here while the follow-up was queued."""
    job, workspace = context.job, context.workspace
    gathered = workspace.gather() if job.has_worktree else None
    tip = workspace.branch_tip()
    follow_people(job, gathered, tip)
    replaced = [gathered.head, gathered.index_tree] if gathered else []
    pin(job, *filter(None, [tip, *replaced]))
    context.on_disk = gathered.tree if gathered else None
    context.checkpoint()


def _bring_in_target(context: RunContext) -> None:
    job = context.job
    if upstream := job.run.update_to or job.repository.resolve(f"refs/heads/{job.target}"):
        job.lineage, conflicts = updated(job.repository, job.lineage, upstream)
        job.conflicted = list(dict.fromkeys([*job.conflicted, *conflicts]))
        job.run.conflicts = conflicts
        pin(job)
        context.events.log(f"[Brought in {job.target}: {len(conflicts)} files conflict.]\n")


def _make_worktree(context: RunContext, commit: str) -> None:
    job, workspace = context.job, context.workspace
    if job.worktree.exists() or job.worktree.is_symlink():
        message = f"{job.worktree} is in the way of the job's worktree. Move it, then follow up."
        raise SidebranchError("LOCAL_CHANGES", message)
    job.run.makes_worktree = True
    context.checkpoint()
    if len(job.runs) > 1:
        remove_worktree(workspace.worktree, job.worktree_root)  # git may still list a deleted one
    workspace.create(commit, on_branch=True, use_spare=context.settings.spare_worktrees)
    job.included = list(dict.fromkeys([*job.included, *workspace.copy_included()]))
    if job.setup:
        run_setup(context, job.setup)


def run_setup(context: RunContext, setup: str) -> None:
    context.events.log(f"[Setup: {setup}]\n")
    with surroundings(context) as around:
        outcome = run_users_command(context, around, setup)
    if not outcome.passed:
        raise SidebranchError(
            "SETUP_FAILED",
            f"The setup `{setup[:200]}` failed. Fix it, or what it needs, and try again."
            f" Its output ends:\n{outcome.output[-_SHOWN_CHARS:]}",
        )


def _keep_setup_apart(context: RunContext, before: str) -> None:
    """What setup wrote joins the overlay, and so is not the job's change."""
    job, repository, lineage = context.job, context.job.repository, context.job.lineage
    gathered = context.workspace.gather()
    job.prepared_ignored = [*gathered.ignored, *gathered.left_out, *gathered.nested]
    context.on_disk = gathered.tree
    tree = merge_preferring_ours(repository, before, lineage.overlay or lineage.base, gathered.tree)
    job.lineage = replace(lineage, overlay=overlay_commit(repository, lineage.base, tree))
    if job.lineage.overlay:
        pin(job)
