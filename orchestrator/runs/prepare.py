"""Making a worktree ready for a run."""

from orchestrator.checkouts.other_code import bring_included_files
from orchestrator.checkouts.setup import keep_setup_apart, needs_setup, note_set_up, run_setup
from orchestrator.checkouts.supply import take_spare
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import (
    merge_message,
    subject_of,
)
from orchestrator.jobs.own_change import follow_people
from orchestrator.jobs.workspace import Workspace, pin
from orchestrator.runs.rewrite import reset
from orchestrator.runs.run_context import RunContext
from sandbox.overlay.lineage import rebased, updated, with_overlay
from sandbox.system.deletion import delete_folder
from sandbox.worktree.submodules import populate


def prepare(context: RunContext) -> str:
    """Return a commit of what the worktree now holds, which is what the agent begins on."""
    job = context.job
    job.has_worktree = job.has_worktree and context.workspace.worktree.exists
    workspace = context.workspace  # as before an update, which may bring in an included file
    if (job.has_branch or job.has_worktree) and context.seen is None:
        _take_in_edits(context, workspace)
    base = job.lineage.base
    context.events.take_present_commands(job)
    if job.run.update:
        _bring_in_target(context)
    start = made_at = with_overlay(job.repository, job.lineage)
    is_new = not job.has_worktree
    spare = take_spare(context, start) if is_new else None
    if is_new:
        if not spare:
            _make_worktree(context, start)
        workspace = context.workspace
    elif job.run.update:
        reset(context, workspace, start, start)
        workspace = context.workspace
        populate(workspace.worktree.checkout, workspace.source)
    if spare == "set up":
        start = with_overlay(job.repository, job.lineage) if context.seen else start
    elif job.setup and (is_new or needs_setup(job, start, was_updated=job.lineage.base != base)):
        _set_up(context, job.setup, start, is_new=is_new, is_fresh=is_new and not spare)
        start, workspace = with_overlay(job.repository, job.lineage), context.workspace
    elif is_new:
        note_set_up(context, start, is_fresh=True)
    # To a job that only reads, uncommitted work looks as it does to the user.
    wanted = job.lineage.head if job.access == "read" else start
    if context.seen or wanted != made_at:
        reset(context, workspace, wanted, start if context.seen else None)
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
            job.lineage, conflicts = updated(repository, job.lineage, upstream, merge_message(job))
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
    delete_folder(context.files.environment)
    bring_included_files(context)


def _set_up(context: RunContext, setup: str, start: str, *, is_new: bool, is_fresh: bool) -> None:
    job = context.job
    if not is_new:  # so that a failure takes back what it wrote
        reset(context, context.workspace, start, start)
        [job.run.due_tree], context.seen = job.repository.trees(start), None
        job.set_up = job.last_set_up.model_copy(update={"command": None, "is_fresh": False})
        context.checkpoint()
        bring_included_files(context)
    run_setup(context, setup)
    keep_setup_apart(context, start)
    note_set_up(context, with_overlay(job.repository, job.lineage), is_fresh=is_fresh)
