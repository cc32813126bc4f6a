"""Making a worktree ready for a run."""

import os
from contextlib import suppress
from dataclasses import replace

from orchestrator.errors import SidebranchError
from orchestrator.execution.rewrite import reset
from orchestrator.execution.run_context import RunContext
from orchestrator.execution.surroundings import run_users_command, surroundings
from orchestrator.jobs.own_change import follow_people
from orchestrator.jobs.records import now
from orchestrator.jobs.workspace import Workspace, pin, subject_of
from sandbox.git.three_way import merge_preferring_ours
from sandbox.overlay.lineage import overlay_commit, rebased, updated, with_overlay
from sandbox.worktree.submodules import populate

_SHOWN_CHARS = 2000


def prepare(context: RunContext) -> str:
    """Return a commit of what the worktree now holds, which is what the agent begins on."""
    job = context.job
    job.has_worktree = job.has_worktree and context.workspace.worktree.exists
    workspace = context.workspace  # as before an update, which may bring in an included file
    if (job.has_branch or job.has_worktree) and context.seen is None:
        _take_in_edits(context, workspace)
    if job.run.update:
        _bring_in_target(context)
    start = made_at = with_overlay(job.repository, job.lineage)
    is_new = not job.has_worktree
    if is_new:
        _make_worktree(context, start)
        if job.setup:
            _keep_setup_apart(context, start)
            start = with_overlay(job.repository, job.lineage)
        workspace = context.workspace
    # To a job that only reads, uncommitted work looks as it does to the user.
    wanted = job.lineage.head if job.access == "read" else start
    if context.seen or wanted != made_at:
        reset(context, workspace, wanted, start if context.seen else None)
    if job.run.update and not is_new:
        populate(workspace.worktree.checkout, workspace.source)
    job.has_worktree = job.has_branch = True
    job.run.makes_worktree = False
    return start


def _take_in_edits(context: RunContext, workspace: Workspace) -> None:
    """A person may have worked here while the follow-up was queued."""
    job, found = context.job, workspace.look()
    follow_people(job, workspace, found)
    if found.gathered:
        workspace.note(job, found.gathered)
    pin(job, *filter(None, [found.tip, found.gathered.head if found.gathered else None]))
    context.seen = found
    context.checkpoint()


def _bring_in_target(context: RunContext) -> None:
    job, repository = context.job, context.job.repository
    if upstream := job.run.update_to or repository.resolve(f"refs/heads/{job.target}"):
        if job.run.leaves_base:
            job.lineage, conflicts = rebased(
                repository, job.lineage, upstream, subject_of(job.prompt)
            )
        else:
            job.lineage, conflicts = updated(repository, job.lineage, upstream)
        job.conflicted = list(dict.fromkeys([*job.conflicted, *conflicts]))
        job.run.conflicts = conflicts
        pin(job)
        context.events.log(f"[Brought in {job.target}: {len(conflicts)} files conflict.]\n")


def _make_worktree(context: RunContext, commit: str) -> None:
    job = context.job
    if job.worktree.exists() or job.worktree.is_symlink():
        message = f"{job.worktree} is in the way of the job's worktree. Move it, then follow up."
        raise SidebranchError("LOCAL_CHANGES", message)
    job.run.makes_worktree, context.seen = True, None
    context.checkpoint()
    context.workspace.create(commit, on_branch=True, use_spare=context.settings.spare_worktrees)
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
    context.seen = context.workspace.look()
    gathered = context.seen.gathered
    assert gathered, "setup has just run there"
    job.prepared_ignored = [*gathered.ignored, *gathered.left_out, *gathered.nested]
    job.prepared_at = now()
    with suppress(FileNotFoundError):
        os.utime(context.files.included)  # what it did to the copies is not the job's either
    tree = merge_preferring_ours(repository, before, lineage.overlay or lineage.base, gathered.tree)
    job.lineage = replace(lineage, overlay=overlay_commit(repository, lineage.base, tree))
    if job.lineage.overlay:
        pin(job)
