"""Moving a run's branch and files, committing its work, and deciding what is left to review."""

import os
from pathlib import Path

from orchestrator.checkouts.pool import finish_hand_over
from orchestrator.errors import NextStep
from orchestrator.jobs.commit_message import FIX_MESSAGE, note_subjects
from orchestrator.jobs.findings import count_changes, note_elsewhere
from orchestrator.jobs.models import ReviewState
from orchestrator.jobs.overwrite import (
    WorktreeKept,
    forget_worktree,
    reason_to_keep,
    remove_worktree,
    reset_worktree,
    written_files,
)
from orchestrator.jobs.records import JobRecord, now, problem
from orchestrator.jobs.workspace import (
    Workspace,
    WorkspaceContent,
    pin,
    pin_and_warn,
    pins_of,
    tip_of,
)
from orchestrator.runs.run_context import RunContext
from orchestrator.wording import name_some
from sandbox.git.registry import HiddenHead
from sandbox.overlay.lineage import with_hidden, with_overlay
from sandbox.system.deletion import delete_folder
from sandbox.worktree.delete import delete_worktree


def move_branch(
    context: RunContext, *, files: str | None = None, is_accounted: bool = True
) -> None:
    """Put the branch at the job's own changes; with `files`, the files at that commit too."""
    reset(context, context.workspace, tip_of(context.job), files, is_accounted=is_accounted)


def reset(
    context: RunContext,
    workspace: Workspace,
    head: str,
    files: str | None,
    *,
    is_accounted: bool = True,
) -> None:
    job = context.job
    seen = context.seen or workspace.look()
    if files:
        [job.run.due_tree] = job.repository.trees(files)
        context.checkpoint()
    context.seen = None
    context.seen = reset_worktree(job, workspace, seen, head, files, is_accounted=is_accounted)
    job.has_branch, job.seen_tip, job.run.due_tree = True, None, None


def restore_due_files(context: RunContext) -> None:
    """Take back what a reviewer or a failed setup wrote. It is saved, as it may be a person's."""
    job, workspace = context.job, context.workspace
    job.has_worktree = workspace.worktree.exists
    if job.has_worktree:
        workspace.import_private_git(job)
        context.seen = workspace.look()
        ignored = context.seen.gathered.ignored if context.seen.gathered else []
        job.prepared_ignored += sorted(
            set(ignored).difference(job.made_ignored, job.prepared_ignored)
        )
        job.prepared_at = now()
        move_branch(context, files=job.run.due_tree, is_accounted=False)
    job.run.due_tree = None


def commit_work(context: RunContext) -> None:
    """Leave the branch at the job's own changes, and the overlay uncommitted in the worktree."""
    job, run = context.job, context.job.run
    repository, start = job.repository, run.start_commit
    assert start, "only a run that began has work"
    context.seen = None
    job.has_worktree = context.workspace.worktree.exists
    workspace = context.workspace
    workspace.import_private_git(job)
    gathered, branch_tip = found = workspace.look(rescue=True)
    if gathered:
        workspace.note(job, gathered)
        job.conflicted = list(dict.fromkeys([*job.conflicted, *gathered.unmerged]))
    began_on = tip_of(job)
    real_tip = (gathered and gathered.head) or branch_tip or began_on
    tip = workspace.with_hidden(job, real_tip)
    if not (gathered or workspace.worktree.hidden_head):  # its worktree was removed by force
        tip = with_hidden(repository, real_tip, HiddenHead(began_on, start))
    tree = gathered.tree if gathered else repository.trees(tip)[0]
    has_moved = branch_tip not in (began_on, start)
    if branch_tip and has_moved and not repository.is_ancestor(branch_tip, real_tip):
        pin_and_warn(job, {"its branch before it left it": branch_tip})

    base = job.lineage.base
    job.lineage = workspace.separator.after_run(
        job.lineage, start, tip, tree, _message_of_run(context)
    )
    run.head_commit, job.seen_tip = job.lineage.head, real_tip
    pin(job)
    context.checkpoint()
    # A new base may track a file that was left out as an included one.
    context.seen = None if workspace.copied and job.lineage.base != base else found
    move_branch(context)
    count_changes(job)
    is_silent = run.status == "completed" and not run.summary and not job.files_changed
    if is_silent and not reason_to_keep(job, found, "empty"):
        message = "The agent ended with no text and no change."
        job.warn(problem("NO_OUTPUT", message, NextStep("{log} shows what it did.")))


def _message_of_run(context: RunContext) -> str:
    job, run = context.job, context.job.run
    note_subjects(context.files, job)
    is_fix = run.kind == "fix" and not run.is_for_findings
    return FIX_MESSAGE if is_fix else run.proposed_message or run.subject or ""


def take_back_preparation(context: RunContext) -> None:
    """Remove a worktree that this run was making, and on which no agent has begun."""
    finish_hand_over(context.home, context.job)
    job, workspace = context.job, context.workspace
    start = with_overlay(job.repository, job.lineage)
    keep_in = _unnamed_place(workspace)

    def name_what_was_written(found: WorkspaceContent) -> None:
        if not found.gathered:
            return
        tree, head = found.gathered.tree, found.gathered.head or tip_of(job)
        paths = written_files(job, start, tree)
        if paths or head not in (start, tip_of(job)):
            commit = job.repository.commit(tree, [head], "What was written during setup")
            pin_and_warn(job, {f"{name_some(paths) or 'a commit'}, written during setup": commit})
        if edited := [path for path in job.made_ignored if path in workspace.copied]:
            place = keep_in / "files"
            note_elsewhere(job, f"{name_some(edited)}, edited during setup, is now in {place}.")

    workspace.import_private_git(job)
    if workspace.worktree.find_git_dir():
        remove_worktree(
            job, workspace, workspace.look(), "discarded", name_what_was_written, keep_in=keep_in
        )
    else:  # git had not yet written a file there
        delete_worktree(workspace.worktree, job.worktree_root)
        forget_worktree(workspace)
    job.has_worktree = job.run.makes_worktree = False
    job.run.due_tree, job.made_ignored, context.seen = None, [], None
    job.forget("IGNORED_FILES")
    move_branch(context)
    count_changes(job)


def _unnamed_place(workspace: Workspace) -> Path:
    """Return where to keep a worktree whose removal is no operation."""
    return workspace.saved / f"run-{len(workspace.job.runs)}-{os.urandom(3).hex()}"


def decide_review(context: RunContext) -> ReviewState:
    """Return the job's review state, and remove its worktree if that surely holds nothing."""
    job, before = context.job, context.job.run.review_before
    delete_folder(context.files.temporary)
    is_unknown = job.has_worktree and not (context.seen and context.seen.gathered)
    if job.files_changed or job.run.question or is_unknown or not _remove(context):
        return "published" if before == "published" and _changed_nothing(job) else "pending"
    return before if before in ("merged", "applied") else "empty"


def _changed_nothing(job: JobRecord) -> bool:
    """Return whether the latest follow-up left the head where it was."""
    return job.lineage.head == job.runs[job.last_requested_run - 1].head_commit


def _remove(context: RunContext) -> bool:
    job, workspace, repository = context.job, context.workspace, context.job.repository
    if job.has_worktree or job.has_branch:
        found = context.seen or workspace.look()
        try:
            if found.tip not in (None, tip_of(job)):
                return False  # somebody has committed there
            remove_worktree(job, workspace, found, "empty", keep_in=_unnamed_place(workspace))
        except WorktreeKept:
            return False
        job.has_worktree = False
        if not repository.swap_ref(job.ref, found.tip, None):
            return False
        job.has_branch = False
    if not _has_history(job):
        pins_of(job).drop()
    return True


def _has_history(job: JobRecord) -> bool:
    """Return whether the job's pins hold anything but what it started from."""
    heads = {run.head_commit for run in job.runs if run.head_commit} - {job.lineage.base}
    setup_wrote = job.lineage.overlay != (job.capture and job.capture.snapshot) and job.set_up
    is_named = any(each.code == "WORK_ELSEWHERE" for each in job.warnings)
    return bool(job.last_operation_id or heads or setup_wrote or is_named)
