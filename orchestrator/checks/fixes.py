"""Committing what a formatter or a check did to a job's own files."""

from collections.abc import Sized
from dataclasses import replace

from orchestrator.jobs.commit_message import FORMAT_MESSAGE
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.overwrite import reset_worktree
from orchestrator.jobs.own_change import UNDECIDED, current_work, store_changes
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.workspace import Workspace, WorkspaceContent, pin
from sandbox.git.registry import worktree_with_branch
from sandbox.git.three_way import changed_paths, merge_trees, with_paths_from
from sandbox.overlay.lineage import with_overlay
from sandbox.system.locks import is_held, locked


def own_paths(job: JobRecord, checked: str) -> set[str]:
    """Return the files that the job changed, unless they hold uncommitted work in `checked`."""
    repository, lineage = job.repository, job.lineage
    paths = set(changed_paths(repository, lineage.base, lineage.head))
    if lineage.overlay and (
        shared := paths & set(changed_paths(repository, lineage.base, lineage.overlay))
    ):
        paths -= shared.difference(
            changed_paths(repository, checked, with_overlay(repository, lineage))
        )
    return paths


def most_rounds(checks: Sized) -> int:
    """Return how often the checks may run: once more for each that fixes, with one to spare."""
    return len(checks) + 2


def commit_fix(
    job: JobRecord, workspace: Workspace, seen: WorkspaceContent, checked: str, fixed: str
) -> WorkspaceContent | None:
    """Commit the job's part of the change from `checked` to `fixed`, and update its worktree.

    `seen` is what the worktree holds, which the job's lineage must have taken in. Return what it
    holds afterwards, or None if the fix was not made. The files change first, so that after a
    crash the fix counts as a person's edit.
    """
    repository, head = job.repository, job.lineage.head
    is_elsewhere = worktree_with_branch(repository, job.branch) not in (None, job.worktree)
    if is_elsewhere or is_held(workspace.files.command_lock):
        return None
    own = with_paths_from(repository, checked, fixed, own_paths(job, checked))
    tree, conflicts = merge_trees(repository, checked, head, own)
    if conflicts or [tree] == repository.trees(head):
        return None
    lineage = replace(job.lineage, head=repository.commit_work(tree, [head], FORMAT_MESSAGE))
    found = reset_worktree(job, workspace, seen, lineage.head, with_overlay(repository, lineage))
    job.lineage, job.seen_tip, job.has_branch = lineage, None, True
    pin(job)
    count_changes(job)
    return found


def commit_fix_when_settled(
    context: Context, job: JobRecord, checked: str, fixed: str
) -> str | None:
    """Commit a check's fix to a settled job that has not changed since, and return its new head."""
    with locked(context.home.job_lock(job.id)):
        if (stored := context.store.get(job.id)).review not in UNDECIDED:
            return None
        work = current_work(context, stored)
        if (present := work.job.model_copy(deep=True)).lineage != job.lineage:
            return None
        if not commit_fix(present, Workspace.of(context.home, present), work.found, checked, fixed):
            return None
        present.checks = []
        store_changes(context, context.store.get(job.id), present)
    return present.lineage.head
