"""Bringing back a worktree and branch that were removed. Hold the job's lock."""

import os

from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import note_elsewhere
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import Workspace, pin
from orchestrator.operations import operation_log
from orchestrator.operations.operation_log import Entry, Operation, SavedWorktree
from orchestrator.operations.removal import copy_files, large_files
from sandbox.worktree.create import restore_index
from sandbox.worktree.rescue import keep_whole, restore_rescued, restore_whole


def restoring_fault(job: JobRecord, entry: Entry) -> str | None:
    """Why the worktree and branch can't come back, if anything stands in their place."""
    if entry.saved is None or entry.remade or len(job.runs) != entry.runs:
        return None
    if (entry.saved.worktree or entry.saved.folder) and os.path.lexists(job.worktree):
        return f"{job.worktree} exists again. Move it away."
    if entry.saved.tip and not job.has_branch and job.repository.resolve(job.ref):
        return f"There is a new branch {job.branch}. Rename it."
    return None


def restore(context: Context, operation: Operation, entry: Entry) -> None:
    """Bring back what `remove` took. It can be run again after a crash."""
    job, saved = context.store.get(entry.job_id), entry.saved
    if len(job.runs) != entry.runs:
        saved = None  # a follow-up has made its own
    if saved:
        workspace = Workspace.of(context.home, job)
        if saved.worktree:
            _restore_worktree(context, operation, entry, workspace, saved.worktree)
        if saved.tip:
            job.repository.swap_ref(job.ref, None, saved.tip)
        if saved.folder:
            restore_whole(workspace.worktree, saved.folder)
    lineage = entry.lineage if entry.verdict == "merged" else job.lineage
    if not (saved and saved.folder):  # whose commits may be gone
        pin(job.model_copy(update={"lineage": lineage}))
    # A follow-up that added nothing to a merged job has removed it. Its change is pending again.
    is_bare = not (saved or job.has_branch or job.has_worktree) and job.review == "pending"
    if is_bare:
        job.repository.swap_ref(job.ref, None, lineage.head)
    with context.store.edit(job.id) as stored:
        stored.has_branch |= is_bare
        if saved:
            stored.set_up = None
            stored.has_branch, stored.has_worktree = (
                bool(saved.tip),
                bool(saved.worktree or saved.folder),
            )
            stored.forget("WORKTREE_KEPT")
        if entry.verdict:
            states.set_review(stored, entry.review)
            stored.lineage = lineage
        stored.last_operation_id, stored.touched_at = entry.previous_operation_id, now()
        entry.undone = True
        operation_log.save(context, operation)


def _restore_worktree(
    context: Context, operation: Operation, entry: Entry, workspace: Workspace, saved: SavedWorktree
) -> None:
    job = context.store.get(entry.job_id)
    repository, worktree = job.repository, workspace.worktree
    if not entry.remade:
        if worktree.exists:  # a crash left it half made, or somebody has just made the folder
            keep_whole(worktree, place := workspace.saved / f"in-the-way-{os.urandom(3).hex()}")
            with context.store.edit(job.id) as stored:
                note_elsewhere(stored, f"What was in its worktree's place is now in {place}.")
        files = repository.commit(saved.tree, [saved.head], "The worktree as it was removed")
        workspace.create(files)
        entry.remade = True
        operation_log.save(context, operation)
    if saved.branch == job.branch:
        worktree.git.run("symbolic-ref", "HEAD", job.ref)
    else:  # a branch of the user's may have moved on, or be in use
        worktree.git.run("update-ref", "--no-deref", "HEAD", saved.head)
    restore_index(worktree, saved.index_tree)
    if workspace.copied:
        workspace.copy_included()
    copy_files(saved.large_files, large_files(context, operation, job), worktree.path)
    restore_rescued(worktree, workspace.files.rescued, workspace.confinement)
