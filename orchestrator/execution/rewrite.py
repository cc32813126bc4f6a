"""Rewriting a worktree's files. The run's `due_tree` lets a recovery finish what was cut short."""

from orchestrator.execution.run_context import Site
from orchestrator.execution.settle import move_branch
from orchestrator.execution.surroundings import keep_work_elsewhere, note_work_elsewhere
from orchestrator.jobs.workspace import pin
from sandbox.worktree.create import switch_files


def show_files(site: Site, commit: str) -> None:
    """Turn `site.on_disk` into `commit`. Clear `due_tree` once the branch has moved too."""
    workspace = site.workspace
    [tree] = workspace.repository.trees(commit)
    site.job.run.due_tree = tree
    site.checkpoint()
    if site.on_disk and site.on_disk != tree:
        switch_files(workspace.worktree, site.on_disk, tree, workspace.confinement)
    site.on_disk = tree


def restore_due_files(site: Site) -> None:
    job, tree = site.job, site.job.run.due_tree
    job.has_worktree = site.workspace.worktree.exists
    if tree and job.has_worktree:
        keep_work_elsewhere(site)
        gathered = site.workspace.gather()
        new = set(gathered.ignored).difference(job.made_ignored, job.prepared_ignored)
        job.prepared_ignored += sorted(new)
        site.on_disk = gathered.tree
        head = gathered.head or job.lineage.head
        if (gathered.tree, head) != (tree, job.lineage.head):
            # A person's edit can't be told from a check's or ours, so keep a copy.
            copy = job.repository.commit(gathered.tree, [head], "The files that were replaced")
            if job.run.status == "interrupted" and gathered.tree != tree:  # maybe long ago
                note_work_elsewhere(site, {"the files as they were found": copy})
            else:
                pin(job, copy)
            show_files(site, tree)
        move_branch(site)
    job.run.due_tree = None
