"""Making a worktree ready for a run."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

from orchestrator.checkouts.other_code import bring_included_files
from orchestrator.checkouts.reuse import WantedCheckout, may_pool
from orchestrator.checkouts.setup import (
    InferredSpec,
    changes_named_inputs,
    run_setup,
    setup_failed,
    with_inferred_setup,
)
from orchestrator.checkouts.spares import find_spare, move_plain_spare, users_commit
from orchestrator.checks.hooks import is_checked
from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import merge_message, subject_of, topmost
from orchestrator.jobs.own_change import follow_edits
from orchestrator.jobs.records import CheckoutSpec, JobRecord, SetUp, now, problem
from orchestrator.jobs.workspace import Workspace, WorkspaceContent, pin, stays_detached, tip_of
from orchestrator.runs.run_context import RunContext
from orchestrator.runs.settle import reset
from sandbox.git.client import GitError
from sandbox.git.registry import HiddenHead
from sandbox.git.three_way import changed_paths, merge_preferring_ours
from sandbox.overlay.lineage import (
    committed_part,
    merge_upstream,
    overlay_commit,
    rebase_onto,
    with_overlay,
)
from sandbox.system.deletion import delete_folder
from sandbox.worktree.create import restore_index, start_branch
from sandbox.worktree.reuse import check_out_again
from sandbox.worktree.submodules import populate


def prepare(context: RunContext) -> str:
    """Make the worktree ready, and return a commit of what the agent will begin on."""
    job = context.job
    job.has_worktree = job.has_worktree and context.workspace.worktree.exists
    workspace = context.workspace  # as before an update, which may bring in an included file
    if (job.has_branch or job.has_worktree) and context.seen is None:
        take_in_edits(context, workspace)
    base = job.lineage.base
    context.events.take_present_commands(job)
    if job.run.update:
        _bring_in_target(context)
    start = with_overlay(job.repository, job.lineage)
    branch = job.ref if job.ref != job.branch else ""  # under jj it has none
    head = HiddenHead(tip_of(job), start, branch)
    spec = with_inferred_setup(job, start, job) if is_checked(job) else job
    is_new = not job.has_worktree
    if is_new:
        job.set_up = None
        if not _take_spare(context, spec, head):
            _make_worktree(context, head)
        (workspace := context.workspace).mark_ready()
    elif job.run.update:
        reset(context, workspace, head.shown, start)
        workspace = context.workspace
        populate(workspace.worktree.checkout, job.live_source)
    was_torn_down = spec.setup and spec.teardown and not context.files.teardown.exists()
    if was_torn_down or _needs_setup(job, spec, start, was_updated=job.lineage.base != base):
        _set_up(context, spec, head, is_new=is_new)
        workspace = context.workspace
        if is_new:
            workspace.mark_ready()
    if context.seen and spec.setup:
        start = with_overlay(job.repository, job.lineage)
    # To a job that only reads, uncommitted work looks as it does to the user.
    head = HiddenHead(tip_of(job), job.lineage.head if job.access == "read" else start, branch)
    if context.seen:
        reset(context, workspace, head.shown, start)
    elif head.shown != start:  # or a person's commit there would take the overlay along
        restore_index(workspace.worktree, head.shown)
    pin(job, start)
    job.included = topmost(workspace.copied)
    head.write(workspace.worktree.git_dir)
    job.has_worktree = job.has_branch = True
    job.run.makes_worktree = False
    context.events.after_prepare(job)
    return start


def take_in_edits(context: RunContext, workspace: Workspace) -> WorkspaceContent:
    """Read the worktree, and make what a person has done there a part of the job."""
    job, found, before = context.job, workspace.look(), context.job.lineage
    follow_edits(job, workspace, found)
    if job.lineage != before:
        job.checks = []
    if found.gathered:
        workspace.note(job, found.gathered)
    pin(job, *filter(None, [found.tip, found.gathered.head if found.gathered else None]))
    context.seen = found
    context.checkpoint()
    return found


def _bring_in_target(context: RunContext) -> None:
    job, repository = context.job, context.job.repository
    if upstream := job.run.update_to or repository.resolve(f"refs/heads/{job.target}"):
        labels = job.label, str(job.target)
        if job.run.leaves_base:
            job.lineage, conflicts = rebase_onto(
                repository, job.lineage, upstream, subject_of(job.prompt), labels
            )
        else:
            job.lineage, conflicts = merge_upstream(
                repository, job.lineage, upstream, merge_message(job), labels
            )
        if job.run.update_to and committed_part(repository, upstream) != upstream:
            job.lineage = replace(job.lineage, holds_uncommitted=True)
        job.conflicted = list(dict.fromkeys([*job.conflicted, *conflicts]))
        job.run.conflicts = conflicts
        pin(job)
        context.events.log(f"[Brought in {job.target}: {len(conflicts)} files conflict.]\n")


def _make_worktree(context: RunContext, head: HiddenHead) -> None:
    job = context.job
    if job.worktree.exists() or job.worktree.is_symlink():
        message = f"{job.worktree} is in the way of the job's worktree. Move it, then follow up."
        raise SidebranchError("LOCAL_CHANGES", message)
    job.run.makes_worktree, context.seen = True, None
    context.checkpoint()
    spare = partial(move_plain_spare, context.home, job, head)
    move_spare = spare if context.settings.spare_worktrees else None
    context.workspace.create(head, job.branch, move_spare, detached=stays_detached(job))
    delete_folder(context.files.environment)
    bring_included_files(context.in_worktree())


def _take_spare(context: RunContext, spec: CheckoutSpec, head: HiddenHead) -> bool:
    """Make a spare that is set up the job's worktree, and return whether there was one."""
    job, commit = context.job, head.commit
    # An agent finds its conversation by its folder, so a job that has begun keeps its own.
    if job.has_begun or job.has_branch:
        return False
    if not (spec.setup_inputs and may_pool(context.settings, spec)):
        return False
    if not (entry := find_spare(context.home, wanted := WantedCheckout(spec, commit))):
        return False
    with entry:
        assert entry.note.state and entry.note.state.setup
        made_at, done = entry.note.state.commit, entry.note.state.setup
        entry.save(None)  # so that no other job takes it, whatever becomes of this one
        job.worktree, job.spare_name = entry.worktree.path, entry.name
        job.run.makes_worktree, context.seen = True, None
        context.checkpoint()
        entry.hand_over(context.files)
    files = wanted.files_after(done)
    check_out_again(entry.worktree, head, wanted.settings, files if done.written else None)
    start_branch(entry.worktree, job.branch, head.shown, detached=stays_detached(job))
    job.prepared_ignored, job.prepared_at = done.ignored, done.at
    job.set_up = SetUp(command=spec.setup, tree=files)
    changed = changed_paths(job.repository, made_at, commit) if made_at != commit else []
    if done.written or ".gitignore" in map(os.path.basename, changed):
        _keep_setup_apart(context, commit)
    context.events.log(f"[Setup, done ahead: {spec.setup}]\n")
    return True


def _needs_setup(job: JobRecord, spec: CheckoutSpec, commit: str, *, was_updated: bool) -> bool:
    """Return whether the command, or a file that it names, has changed since it ran here."""
    if not (spec.setup and job.set_up and job.set_up.command == spec.setup):
        return bool(spec.setup)
    if job.run.makes_worktree:  # out of a spare
        return False
    try:
        changed = changed_paths(job.repository, job.set_up.tree, commit)
    except GitError:  # `git gc` has collected it
        return True
    may_be_outdated = bool(changed and was_updated and not spec.setup_inputs)
    return may_be_outdated or changes_named_inputs(spec, changed)


def _set_up(context: RunContext, spec: CheckoutSpec, head: HiddenHead, *, is_new: bool) -> None:
    job, repository, start = context.job, context.job.repository, head.commit
    if not is_new:  # so that a failure takes back what it wrote
        reset(context, context.workspace, head.shown, start)
        [job.run.due_tree], context.seen, job.set_up = repository.trees(start), None, None
        context.checkpoint()
        bring_included_files(context.in_worktree())
    elif head.shown != start:
        restore_index(context.workspace.worktree, head.shown)
    head.write(context.workspace.worktree.git_dir)
    is_users = job.confined and not job.has_begun and users_commit(job) == start
    result, _ = run_setup(context.in_worktree(), spec, is_users_own=is_users)
    if not result.passed:
        error = setup_failed(spec, result)
        if not isinstance(spec, InferredSpec):
            raise error
        job.warn(problem(error.code, error.cause))
    else:
        job.forget("SETUP_FAILED")
    _keep_setup_apart(context, start)
    [tree] = repository.trees(with_overlay(repository, job.lineage))
    job.set_up = SetUp(command=spec.setup, tree=tree) if result.passed else None


def _keep_setup_apart(context: RunContext, before: str) -> None:
    """Add what setup wrote to the overlay, so that it is not the job's change."""
    job, repository, workspace = context.job, context.job.repository, context.workspace
    context.seen = workspace.look()
    gathered = context.seen.gathered
    assert gathered, "setup has just run there"
    if (tip := workspace.with_hidden(job, gathered.head or tip_of(job))) not in (
        before,
        tip_of(job),
    ):
        # A commit is somebody's work, also one that was made while setup ran.
        job.lineage = workspace.separator.after_person(job.lineage, tip, None, "")
        before = with_overlay(repository, job.lineage)
    lineage = job.lineage
    job.prepared_ignored = [*gathered.ignored, *gathered.left_out, *gathered.nested]
    job.prepared_at = now()
    with suppress(FileNotFoundError):
        os.utime(context.files.included)  # what it did to the copies is not the job's either
    tree = merge_preferring_ours(repository, before, lineage.overlay or lineage.base, gathered.tree)
    job.lineage = replace(lineage, overlay=overlay_commit(repository, lineage.base, tree))
    pin(job)
