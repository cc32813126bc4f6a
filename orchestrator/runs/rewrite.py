"""Moving a run's branch and files. Its `due_tree` lets a recovery finish what was cut short."""

from orchestrator.jobs.overwrite import reset_worktree
from orchestrator.jobs.records import now
from orchestrator.jobs.workspace import Workspace
from orchestrator.runs.run_context import RunContext


def move_branch(
    context: RunContext, *, files: str | None = None, is_accounted: bool = True
) -> None:
    """Put the branch at the job's own changes; with `files`, the files at that commit too."""
    reset(context, context.workspace, context.job.lineage.head, files, is_accounted=is_accounted)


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
