"""Rewriting a worktree's files. The run's `due_tree` lets a recovery finish what was cut short."""

from orchestrator.execution.run_context import RunContext
from orchestrator.execution.settle import move_branch
from orchestrator.execution.surroundings import keep_work_elsewhere, note_work_elsewhere
from orchestrator.jobs.workspace import pin
from sandbox.worktree.create import switch_files


def show_files(context: RunContext, commit: str) -> None:
    """Turn `context.on_disk` into `commit`. Clear `due_tree` once the branch has moved too."""
    workspace = context.workspace
    [tree] = workspace.repository.trees(commit)
    context.job.run.due_tree = tree
    context.checkpoint()
    if context.on_disk and context.on_disk != tree:
        switch_files(workspace.worktree, context.on_disk, tree, workspace.confinement)
    context.on_disk = tree


def restore_due_files(context: RunContext) -> None:
    job, tree = context.job, context.job.run.due_tree
    job.has_worktree = context.workspace.worktree.exists
    if tree and job.has_worktree:
        keep_work_elsewhere(context)
        gathered = context.workspace.gather()
        new = set(gathered.ignored).difference(job.made_ignored, job.prepared_ignored)
        job.prepared_ignored += sorted(new)
        context.on_disk = gathered.tree
        head = gathered.head or job.lineage.head
        if (gathered.tree, head) != (tree, job.lineage.head):
            # A person's edit can't be told from a check's or ours, so keep a copy.
            copy = job.repository.commit(gathered.tree, [head], "The files that were replaced")
            if job.run.status == "interrupted" and gathered.tree != tree:  # maybe long ago
                note_work_elsewhere(context, {"the files as they were found": copy})
            else:
                pin(job, copy)
            show_files(context, tree)
        move_branch(context)
    job.run.due_tree = None
