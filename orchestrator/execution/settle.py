"""Putting what a run left on the job's branch, and deciding what is left to review."""

import shutil
from contextlib import suppress

from orchestrator.errors import NextStep
from orchestrator.execution.prompts import task_of
from orchestrator.execution.run_context import RunContext
from orchestrator.execution.surroundings import keep_work_elsewhere, note_work_elsewhere
from orchestrator.jobs.findings import count_changes, note_gathered
from orchestrator.jobs.models import ReviewState
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.workspace import pin, pin_prefix, separator_for, subject_of
from sandbox.worktree.create import attach
from sandbox.worktree.delete import RemovalRefused, remove_worktree

_SIGNS_OF_WORK = ("SUBMODULE_CHANGED", "NESTED_REPOSITORY", "WORK_ELSEWHERE")


def commit_work(context: RunContext) -> None:
    """Leave the branch at the job's own changes, and the overlay uncommitted in the worktree."""
    job, workspace, run = context.job, context.workspace, context.job.run
    repository, start = job.repository, run.start_commit
    assert start, "only a run that began has work"
    context.on_disk = None
    job.has_worktree = workspace.worktree.exists
    keep_work_elsewhere(context)
    gathered = None
    if job.has_worktree:
        gathered = workspace.gather(rescue=True)
        note_gathered(job, gathered)
        job.conflicted = list(dict.fromkeys([*job.conflicted, *gathered.unmerged]))
    on_branch = gathered is not None and gathered.branch == job.branch
    branch_tip = gathered.head if gathered and on_branch else workspace.branch_tip()
    tip = (gathered and gathered.head) or branch_tip or start
    tree = gathered.tree if gathered else repository.trees(tip)[0]
    if branch_tip and branch_tip != start and not repository.is_ancestor(branch_tip, tip):
        note_work_elsewhere(context, {"its branch before it left it": branch_tip})

    subject = "Fix the failing checks" if run.kind == "fix" else task_of(context, len(job.runs) - 1)
    job.lineage = separator_for(job).after_run(job.lineage, start, tip, tree, subject_of(subject))
    run.head_commit, job.seen_tip = job.lineage.head, tip
    # The index is about to be replaced, and may hold a version that no file has.
    pin(job, *([gathered.index_tree] if gathered else []))
    context.checkpoint()
    move_branch(context)
    count_changes(job)
    context.on_disk = tree if gathered else None
    if run.status == "completed" and not run.summary and not job.files_changed:
        message = "The agent ended with no text and no change."
        job.warn(problem("NO_OUTPUT", message, NextStep("{log} shows what it did.")))


def move_branch(context: RunContext) -> None:
    job, workspace = context.job, context.workspace
    if job.has_worktree:
        attach(workspace.worktree, job.branch, job.lineage.head)
    else:
        job.repository.set_refs({f"refs/heads/{job.branch}": job.lineage.head})
    job.has_branch, job.seen_tip = True, None


def take_back_preparation(context: RunContext) -> None:
    """Remove a worktree that this run was making: no agent or person has had it."""
    job = context.job
    remove_worktree(context.workspace.worktree, job.worktree_root)
    shutil.rmtree(context.files.private_git, ignore_errors=True)
    job.has_worktree = job.run.makes_worktree = False
    job.run.due_tree = None
    move_branch(context)
    count_changes(job)


def decide_review(context: RunContext) -> ReviewState:
    """A job with nothing to review is removed. Unknown means keep."""
    job, before = context.job, context.job.run.review_before
    shutil.rmtree(context.files.temporary, ignore_errors=True)
    has_signs = any(each.code in _SIGNS_OF_WORK for each in job.warnings)
    may_hold_more = job.has_worktree and (not context.on_disk or job.made_ignored)
    if job.files_changed or has_signs or may_hold_more:
        return "published" if before == "published" and _changed_nothing(job) else "pending"
    if job.has_branch and context.workspace.branch_tip() not in (None, job.lineage.head):
        return "pending"  # somebody has committed there
    with suppress(RemovalRefused):  # the user locked it
        _remove(context)
    return before if before in ("merged", "applied") else "empty"


def _changed_nothing(job: JobRecord) -> bool:
    """Whether the latest follow-up left the head where it was."""
    asked = max(number for number, run in enumerate(job.runs) if run.kind == "follow_up")
    return job.lineage.head == job.runs[asked - 1].head_commit


def _remove(context: RunContext) -> None:
    job, repository = context.job, context.job.repository
    if job.has_worktree or job.has_branch:
        remove_worktree(context.workspace.worktree, job.worktree_root)
    job.has_worktree = False
    branch = f"refs/heads/{job.branch}"
    pins = [] if _has_history(job) else list(repository.refs(pin_prefix(job.id)))
    repository.set_refs(dict.fromkeys([*pins, *([branch] if job.has_branch else [])]))
    job.has_branch = False


def _has_history(job: JobRecord) -> bool:
    heads = {run.head_commit for run in job.runs if run.head_commit}
    return bool(job.last_operation_id or heads - {job.lineage.base})
