"""Taking a job's worktree and branch away as a part of an operation. Hold the job's lock.

Nothing is removed before all of it is pinned and on record, and any doubt is a refusal.
"""

import os

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.overwrite import Purpose, forget_worktree, remove_worktree
from orchestrator.jobs.own_change import store_changes
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import Workspace, WorkspaceContent, pin, tip_of
from orchestrator.operations import operation_log
from orchestrator.operations.operation_log import (
    Operation,
    OperationEntry,
    RemovalBackup,
    SavedWorktree,
)
from sandbox.git.client import GitError
from sandbox.overlay.lineage import with_base
from sandbox.worktree.delete import RemovalRefused

FAILURES = (SidebranchError, GitError, RemovalRefused, OSError)


def reason_of(error: Exception) -> str:
    return error.message if isinstance(error, SidebranchError) else readable(str(error))


def remove(
    context: Context,
    operation: Operation,
    entry: OperationEntry,
    job: JobRecord,
    seen: WorkspaceContent | None,
    *,
    measure: bool = False,
) -> int:
    """Remove a job's worktree and branch. With `measure`, return the bytes freed.

    `seen` is None if it can't be read.
    """
    before, job = job, job.model_copy(deep=True)
    workspace = Workspace.of(context.home, job)
    keep_in = workspace.saved / operation.id

    def record(found: WorkspaceContent) -> None:
        gathered, worktree = found.gathered, None
        if gathered:
            worktree = SavedWorktree(
                head=gathered.head or found.tip or tip_of(job),
                branch=gathered.branch,
                tree=gathered.tree,
                index_tree=gathered.index_tree,
            )
        is_unread = not gathered and workspace.worktree.exists
        saved = RemovalBackup(
            tip=found.tip, worktree=worktree, folder=keep_in if is_unread else None
        )
        if saved != entry.saved:
            entry.saved = saved
            operation_log.save(context, operation)

    purpose: Purpose = "merged"
    if entry.verdict == "discarded" or operation.kind == "discard":
        purpose = "unused" if operation.kind == "prune" else "discarded"
    try:
        freed = remove_worktree(
            job, workspace, seen, purpose, record, keep_in=keep_in, measure=measure
        )
    except BaseException:
        if os.path.lexists(job.worktree) or not workspace.is_made:
            entry.saved = None  # nothing has gone
        raise
    if job != before:
        store_changes(context, before, job)
    _complete_removal(context, operation, entry)
    return freed


def _complete_removal(context: Context, operation: Operation, entry: OperationEntry) -> None:
    """Delete the branch of a job whose folder has gone, and record the removal."""
    assert entry.saved
    job, tip = context.store.get(entry.job_id), entry.saved.tip
    forget_worktree(Workspace.of(context.home, job))
    has_branch = bool(
        tip and job.repository.exists and not job.repository.swap_ref(job.ref, tip, None)
    )
    lineage = job.lineage
    if entry.verdict == "merged":
        moved = with_base(job.repository, lineage, lineage.head)
        pin(job.model_copy(update={"lineage": moved}), lineage.overlay or lineage.base)
        lineage = moved
    with context.store.edit(job.id) as stored:
        stored.has_worktree, stored.has_branch = False, has_branch
        stored.last_operation_id, stored.touched_at = operation.id, now()
        if entry.verdict and not has_branch:
            states.set_review(stored, entry.verdict)
            stored.lineage = lineage
        entry.to_remove = False
        operation_log.save(context, operation)


def resume_removal(context: Context, operation: Operation, entry: OperationEntry) -> bool:
    """Finish a removal that was cut short and return True, if its worktree has gone."""
    job = context.store.get(entry.job_id)
    if entry.saved and len(job.runs) == entry.runs and not os.path.lexists(job.worktree):
        _complete_removal(context, operation, entry)
        return True
    entry.saved = None
    return False


def finish_operation(context: Context, operation: Operation) -> str | None:
    """Mark the operation done and return its id, or forget it if it changed nothing."""
    if any(entry.saved and entry.to_remove for entry in operation.entries):
        return operation.id  # half removed: the next command tries again
    merged = operation.entries[:1] if operation.merge else []
    operation.entries = merged + [e for e in operation.entries[len(merged) :] if e.saved]
    if not operation.entries:
        operation_log.forget(context, operation)
        return None
    operation.state = "done"
    operation_log.save(context, operation)
    return operation.id
