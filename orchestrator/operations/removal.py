"""Taking a job's worktree and branch away, and bringing them back. Hold the job's lock.

Nothing is removed before all of it is pinned and on record, and any doubt is a refusal.
"""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import Work, Workspace, current_work, pin
from orchestrator.operations import operation_log
from orchestrator.operations.operation_log import Entry, Operation, Saved, SavedWorktree
from sandbox.git.client import GitError
from sandbox.git.registry import Worktree, WorktreeEntry
from sandbox.landing.destination import Obstacle, refuse_if_rewritten
from sandbox.overlay.lineage import with_base
from sandbox.worktree.create import restore_index
from sandbox.worktree.delete import RemovalRefused, check_removable, remove_worktree
from sandbox.worktree.rescue import restore_rescued

FAILURES = (SidebranchError, GitError, RemovalRefused, OSError)
_NAMED_FILES = 50


@dataclass
class Tally:
    """What the removals of one operation freed and lost."""

    measure: bool = False
    bytes_freed: int = 0
    lost: list[str] = field(default_factory=list)

    def count_lost(self, work: Work) -> None:
        if work.gathered:
            saved = set(work.gathered.left_out)
            self.lost += [path for path in work.job.made_ignored if path not in saved]

    @property
    def not_recoverable(self) -> list[str]:
        rest = len(self.lost) - _NAMED_FILES
        named = [readable(path) for path in self.lost[:_NAMED_FILES]]
        return named + ([f"and {rest} more"] if rest > 0 else [])


def reason_of(error: Exception) -> str:
    return error.message if isinstance(error, SidebranchError) else readable(str(error))


def refuse_removal(job: JobRecord, listed: Sequence[WorktreeEntry]) -> None:
    """The one decision on whether it is safe to remove a job, for dry runs too."""
    path = job.worktree
    try:
        check_removable(Worktree(job.repository, path), job.worktree_root)
        refuse_if_rewritten(job.repository, job.branch, besides=path)
    except (RemovalRefused, Obstacle) as error:
        raise SidebranchError("LOCAL_CHANGES", str(error), paths=[]) from None
    if os.path.lexists(path) and not (job.has_worktree and path.name.endswith(job.id)):
        raise _kept(f"{path} is not the worktree of job {job.id}. Move it away")
    for entry in listed:
        if entry.path != path and entry.branch == job.branch:
            raise _kept(f"{job.branch} is checked out in {entry.path}. Switch that away from it")


def last_look(context: Context, job: JobRecord, listed: Sequence[WorktreeEntry]) -> Work:
    """Gather for `remove`, setting aside the git data that no commit can hold."""
    refuse_removal(job, listed)
    return current_work(context, job, rescue=True)


def unmerged_remains(work: Work) -> str | None:
    """Work that is no part of the job's change, so that merging the job does not account for it."""
    job, gathered, tip = work.job, work.gathered, work.tip
    if gathered is None:
        return None
    if gathered.dirty_submodules:
        return "It holds work inside a submodule. Push that, then discard the job."
    is_followed = tip in (None, gathered.head, job.seen_tip, job.lineage.head)
    if not is_followed and not job.repository.is_ancestor(
        str(tip), gathered.head or job.lineage.head
    ):
        return f"{job.branch} has commits that its worktree lacks. Merge them, or discard the job."
    return None


def _kept(fault: str) -> SidebranchError:
    return SidebranchError("LOCAL_CHANGES", f"{fault}, then try again.", paths=[])


def remove(
    context: Context,
    operation: Operation,
    entry: Entry,
    work: Work,
    listed: Sequence[WorktreeEntry],
    tally: Tally,
) -> None:
    """`work` is the `last_look`, and `entry` is among the operation's."""
    job, gathered = work.job, work.gathered
    worktree = None
    # A folder that was deleted by hand may have left a detached HEAD behind.
    objects = [work.tip, *(each.head for each in listed if each.path == job.worktree)]
    if gathered:
        worktree = SavedWorktree(
            head=gathered.head or work.tip or job.lineage.head,
            branch=gathered.branch,
            tree=gathered.tree,
            index_tree=gathered.index_tree,
            large_files=list(gathered.left_out),
        )
        objects += [worktree.head, worktree.tree, worktree.index_tree]
    pin(job, *filter(None, objects))
    if gathered:
        _copy_files(gathered.left_out, job.worktree, _large_files(context, operation, job))
    entry.saved = Saved(tip=work.tip, worktree=worktree)
    try:
        operation_log.save(context, operation)
        complete_removal(context, operation, entry, tally)
    except BaseException:
        if os.path.lexists(job.worktree) or not gathered:
            entry.saved = None  # nothing has gone
        raise
    tally.count_lost(work)


def complete_removal(context: Context, operation: Operation, entry: Entry, tally: Tally) -> None:
    assert entry.saved
    job = context.store.get(entry.job_id)
    workspace = Workspace.of(context, job)
    tally.bytes_freed += remove_worktree(
        workspace.worktree, job.worktree_root, measure=tally.measure
    )
    has_branch = not _delete_branch(workspace, entry.saved.tip)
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


def _delete_branch(workspace: Workspace, tip: str | None) -> bool:
    """False if somebody has moved it since it was saved."""
    if tip:
        ref = f"refs/heads/{workspace.branch}"
        try:
            workspace.repository.set_refs({ref: None}, {ref: tip})
        except GitError:
            if (current := workspace.branch_tip()) == tip:
                raise
            return current is None
    return True


def resume_removal(context: Context, operation: Operation, entry: Entry) -> bool:
    """Finish a removal that was cut short, if its worktree has gone. Else nothing has changed."""
    job = context.store.get(entry.job_id)
    if entry.saved and len(job.runs) == entry.runs and not os.path.lexists(job.worktree):
        complete_removal(context, operation, entry, Tally())
        return True
    entry.saved = None
    return False


def conclude(context: Context, operation: Operation) -> str | None:
    """End the removing. Returns the operation's id, unless it came to nothing."""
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


def restoring_fault(job: JobRecord, entry: Entry) -> str | None:
    """Why the worktree and branch can't come back, if anything stands in their place."""
    if entry.saved is None or entry.remade or len(job.runs) != entry.runs:
        return None
    if entry.saved.worktree and os.path.lexists(job.worktree):
        return f"{job.worktree} exists again. Move it away."
    if not job.has_branch and job.repository.resolve(f"refs/heads/{job.branch}"):
        return f"There is a new branch {job.branch}. Rename it."
    return None


def restore(context: Context, operation: Operation, entry: Entry) -> None:
    """Bring back what `remove` took. It can be run again after a crash."""
    job, saved = context.store.get(entry.job_id), entry.saved
    if len(job.runs) != entry.runs:
        saved = None  # a follow-up has made its own
    if saved:
        workspace = Workspace.of(context, job)
        if saved.worktree:
            _restore_worktree(context, operation, entry, workspace, saved.worktree)
        if saved.tip and workspace.branch_tip() is None:
            job.repository.set_refs({f"refs/heads/{job.branch}": saved.tip})
    lineage = entry.lineage if entry.verdict == "merged" else job.lineage
    pin(job.model_copy(update={"lineage": lineage}))
    with context.store.edit(job.id) as stored:
        if saved:
            stored.has_branch, stored.has_worktree = bool(saved.tip), bool(saved.worktree)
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
    repository, worktree = workspace.repository, workspace.worktree
    if not entry.remade:
        remove_worktree(worktree, workspace.root)  # one that a crash left half made
        files = repository.commit(saved.tree, [saved.head], "The worktree as it was removed")
        workspace.create(files, on_branch=False, use_spare=False)
        entry.remade = True
        operation_log.save(context, operation)
    if saved.branch == job.branch:
        worktree.git.run("symbolic-ref", "HEAD", f"refs/heads/{job.branch}")
    else:  # a branch of the user's may have moved on, or be in use
        worktree.git.run("update-ref", "--no-deref", "HEAD", saved.head)
    restore_index(worktree, saved.index_tree)
    if job.included:
        copied = workspace.copy_included()
        with context.store.edit(job.id) as stored:
            stored.included = list(dict.fromkeys([*stored.included, *copied]))
    _copy_files(saved.large_files, _large_files(context, operation, job), worktree.path)
    restore_rescued(worktree, workspace.files.rescued, workspace.confinement)


def _large_files(context: Context, operation: Operation, job: JobRecord) -> Path:
    return context.home.job_files(job.id).root / "large" / operation.id


def _copy_files(paths: Sequence[str], source: Path, destination: Path) -> None:
    """For files that are too large for git. A hard link where that works, as it costs nothing."""
    for path in paths:
        copy = destination / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        try:
            os.link(source / path, copy, follow_symlinks=False)
        except OSError:
            shutil.copy2(source / path, copy, follow_symlinks=False)
