"""Reversing an operation. It refuses wherever that would cost the user a commit or an edit."""

import os
from contextlib import ExitStack
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import note_elsewhere
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import Workspace, pin, pins_of
from orchestrator.operations import operation_log
from orchestrator.operations.operation_log import (
    MergeRecord,
    Operation,
    OperationEntry,
    SavedWorktree,
)
from orchestrator.operations.removal import FAILURES
from orchestrator.operations.target_move import ATTEMPTS, landing_lock, record_landing, try_landing
from orchestrator.review.results import Undone
from orchestrator.review.target import DETACHED, read_branch, refusal, started_from
from orchestrator.wording import name_some
from sandbox.git.registry import list_worktrees
from sandbox.git.repository import Checkout, Repository
from sandbox.git.three_way import changed_paths, merge_trees
from sandbox.landing.checkout_update import CheckoutUpdate, TreeChange, plan_update
from sandbox.landing.destination import Obstacle, find_destination
from sandbox.overlay.lineage import branch_tip
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked
from sandbox.worktree.create import restore_index
from sandbox.worktree.removed import move_aside, move_back
from sandbox.worktree.rescue import restore_rescued
from sandbox.worktree.submodules import populate, repair_pointers
from sandbox.worktree.write_files import has_own_filters, write_missing


def undo_operation(context: Context, operation_id: str | None) -> Undone:
    operation = _find(context, operation_id)
    with operation_log.operation_lock(context, operation.id), ExitStack() as locks:
        operation = _find(context, operation.id)
        _require_done(operation)
        for job_id in sorted(entry.job_id for entry in operation.entries):
            context.job(job_id)  # follows a repository that was moved
            locks.enter_context(locked(context.home.job_lock(job_id)))
        entries = _undoable_entries(context, operation)
        if operation.merge and not operation.merge.undone:
            _take_back(context, operation, operation.merge)
        restore_all(context, operation)
    jobs = [context.store.get(entry.job_id) for entry in entries]
    return Undone(operation_id=operation.id, jobs=[j.public(listed=len(jobs) > 1) for j in jobs])


def _find(context: Context, operation_id: str | None) -> Operation:
    if operation_id is None:
        for latest in operation_log.newest(context, context.repository(), ["done"], 1):
            return latest
        raise SidebranchError("CANNOT_UNDO", "This repository has no operation left to undo.")
    if operation := operation_log.lookup(context, operation_id):
        return operation
    message = f"There is no operation {operation_id[:100]!r}. `sidebranch history` lists them."
    raise SidebranchError("CANNOT_UNDO", message)


def _require_done(operation: Operation) -> None:
    if operation.state == "undone":
        raise SidebranchError("CANNOT_UNDO", f"Operation {operation.id} is undone already.")
    if operation.state == "expired":
        raise _cannot(operation, "Its undo data has been pruned, as it is after 30 days.")
    if operation.state != "done":
        raise SidebranchError("CANNOT_UNDO", f"Operation {operation.id} is unfinished. Try again.")


def _cannot(operation: Operation, fault: str, paths: list[str] | None = None) -> SidebranchError:
    message = f"Operation {operation.id} can't be undone. {fault}"
    if (merge := operation.merge) and merge.commit and not merge.undone:
        mainline = "-m 1 " if merge.strategy == "merge" else ""
        message += f" To reverse the merge with a new commit: git revert {mainline}{merge.commit}"
    return refusal("CANNOT_UNDO", message, paths or [])


def _has_moved_on(operation: Operation, entry: OperationEntry, job: JobRecord) -> str | None:
    """Return why the operation can no longer bring this job back, or None if it can."""
    is_merged_one = operation.merge and entry is operation.entries[0]
    is_kept_whole = entry.saved and entry.saved.folder and entry.saved.folder.exists()
    if not (is_kept_whole or pins_of(job).exist):
        return f"Job {job.id} was purged, or has expired."
    if job.last_operation_id != operation.id:
        return f"Undo operation {job.last_operation_id} on job {job.id} first."
    if not job.settled:
        return f"Job {job.id} runs again. Wait for it."
    if len(job.runs) != entry.runs and not is_merged_one:
        return f"Job {job.id} has had a follow-up since."
    return None


def _undoable_entries(context: Context, operation: Operation) -> list[OperationEntry]:
    """Return the entries whose jobs can come back. Refuse if none can, or not the merged one."""
    entries, faults = [], []
    for entry in [each for each in operation.entries if not each.undone]:
        job = context.store.get(entry.job_id)
        if fault := _has_moved_on(operation, entry, job):
            if operation.merge and entry is operation.entries[0]:
                raise _cannot(operation, fault)
            faults.append(fault)
        elif fault := restore_obstacle(job, entry):
            raise _cannot(operation, fault)
        else:
            entries.append(entry)
    if not entries:
        raise _cannot(operation, " ".join(faults[:3]))
    return entries


def restore_all(context: Context, operation: Operation) -> None:
    """Bring back the operation's jobs, whose locks must be held. Safe to repeat."""
    operation.state = "restoring"
    operation_log.save(context, operation)
    try:
        for entry in operation.entries:
            job = context.store.get(entry.job_id)
            if not entry.undone and not _has_moved_on(operation, entry, job):
                restore(context, operation, entry)
    except FAILURES:
        operation.state = "done"
        operation_log.save(context, operation)
        raise
    operation.state = "undone"
    operation_log.save(context, operation)


def _take_back(context: Context, operation: Operation, merge: MergeRecord) -> None:
    job = context.store.get(operation.entries[0].job_id)
    repository = job.repository
    if job.lineage.base != merge.lineage.base:
        raise _cannot(operation, f"Job {job.id} has been brought up to date with it since.")
    with landing_lock(context, repository):
        operation.state = "unlanding"
        if was_dropped(job, merge):
            return record_landing(context, operation)
        try:
            for _ in range(ATTEMPTS):
                if merge.branch == DETACHED:
                    checkout = started_from(job)
                    tip = checkout.head if checkout else None
                else:
                    tip = read_branch(repository, merge.branch)[1]
                _require_last(operation, merge, repository, tip)
                if merge.branch != DETACHED:
                    worktrees = list_worktrees(repository)
                    checkout = find_destination(repository, merge.branch, worktrees, job.source)
                update = _plan(operation, merge, checkout)
                reason = f"sidebranch: undo {operation.id}"
                if try_landing(context, operation, checkout, update, reason):
                    return
            raise Obstacle(f"The files of {merge.branch} keep changing. Try again in a moment.")
        except Obstacle as error:
            raise _cannot(operation, str(error), error.paths) from None


def was_dropped(job: JobRecord, merge: MergeRecord) -> bool:
    """Return whether the user took the merge out with plain git, as with `git reset`."""
    repository, commit = job.repository, merge.commit
    if commit is None or not repository.resolve(commit):
        return False
    _, tip, tree = read_branch(repository, merge.branch)
    if tip is None or tree is None:  # deleted, unless it was only renamed
        return not repository.refs(f"--contains={commit}", "refs/heads/")
    if repository.is_ancestor(commit, tip):
        return False
    # An amend or a rebase leaves the changes there, under another commit.
    before = merge.old or repository.empty_tree()
    merged = merge_trees(repository, before, tree, commit).tree
    return merged != tree


def _require_last(
    operation: Operation, merge: MergeRecord, repository: Repository, tip: str | None
) -> None:
    if merge.commit is None:
        assert merge.files
        if tip and tip != merge.old:
            since = changed_paths(repository, merge.old or repository.empty_tree(), tip)
            if paths := sorted(set(since) & set(changed_paths(repository, *merge.files))):
                fault = f"Commits since have changed {name_some(paths)}. Use `git revert` on them."
                raise _cannot(operation, fault, paths)
    elif tip != merge.commit:
        raise _cannot(operation, f"{merge.branch} {'has moved on' if tip else 'was renamed'}.")
    elif remote := repository.refs(f"--contains={merge.commit}", "refs/remotes/"):
        names = name_some(ref.removeprefix("refs/remotes/") for ref in remote)
        raise _cannot(operation, f"It was pushed to {names}.")


def _plan(
    operation: Operation, merge: MergeRecord, checkout: Checkout | None
) -> CheckoutUpdate | None:
    if checkout is None:
        if merge.commit is None:
            raise _cannot(operation, f"{merge.branch} is not checked out. Switch to it first.")
        return None
    if merge.files and merge.index and checkout.git_dir.name == merge.checkout_name:
        # Exactly what arrived goes: an edit that the user and the job had both made stays.
        index = merge.index.reversed() if merge.commit else None
        return plan_update(checkout, merge.files.reversed(), index)
    if merge.commit is None or merge.old is None:
        raise _cannot(operation, f"{merge.branch} is now checked out in {checkout.root}.")
    step = TreeChange(*checkout.repository.trees(merge.commit, merge.old))
    return plan_update(checkout, step, step)


def restore_obstacle(job: JobRecord, entry: OperationEntry) -> str | None:
    """Return why the worktree or branch can't come back, if something is in its place."""
    if entry.saved is None or entry.remade or len(job.runs) != entry.runs:
        return None
    if (entry.saved.worktree or entry.saved.folder) and os.path.lexists(job.worktree):
        return f"{job.worktree} exists again. Move it away."
    if entry.saved.tip and not job.has_branch and job.repository.resolve(job.ref):
        return f"There is a new branch {job.branch}. Rename it."
    return None


def restore(context: Context, operation: Operation, entry: OperationEntry) -> None:
    """Bring back a removed worktree and branch. Safe to repeat after a crash."""
    job, saved = context.store.get(entry.job_id), entry.saved
    if len(job.runs) != entry.runs:
        saved = None  # a follow-up has made its own
    if saved:
        workspace = Workspace.of(context.home, job)
        kept = workspace.saved / operation.id
        if saved.worktree or saved.folder:
            _move_back(context, operation, entry, workspace, kept)
        if saved.worktree:
            _fill_in(workspace, saved.worktree, kept)
        if saved.tip:
            job.repository.swap_ref(job.ref, None, saved.tip)
        if (saved.worktree or saved.folder) and not (kept / "files").exists():
            delete_folder(kept)
    lineage = entry.lineage if entry.verdict == "merged" else job.lineage
    if not (saved and saved.folder):  # whose commits may be gone
        pin(job.model_copy(update={"lineage": lineage}))
    # A follow-up that added nothing to a merged job has removed it. Its change is pending again.
    is_bare = not (saved or job.has_branch or job.has_worktree) and job.review == "pending"
    if is_bare:
        job.repository.swap_ref(job.ref, None, branch_tip(job.repository, lineage))
    with context.store.edit(job.id) as stored:
        stored.has_branch |= is_bare
        if saved:
            stored.set_up = None
            stored.has_branch = bool(saved.tip)
            stored.has_worktree = bool(saved.worktree or saved.folder)
            stored.forget("WORKTREE_KEPT")
        if entry.verdict:
            states.set_review(stored, entry.review)
            stored.lineage = lineage
        stored.last_operation_id, stored.touched_at = entry.previous_operation_id, now()
        entry.undone = True
        operation_log.save(context, operation)


def _move_back(
    context: Context, operation: Operation, entry: OperationEntry, workspace: Workspace, kept: Path
) -> None:
    """Rename the saved folder back. Anything that is in its place by now is saved in its turn."""
    assert entry.saved
    job, worktree, saved = workspace.job, workspace.worktree, entry.saved.worktree
    is_back = entry.remade and not (kept / "files").exists()
    if worktree.exists and not is_back:
        move_aside(worktree, place := workspace.saved / f"in-the-way-{os.urandom(3).hex()}")
        with context.store.edit(job.id) as stored:
            note_elsewhere(stored, f"What was in its worktree's place is now in {place}.")
    entry.remade = True
    operation_log.save(context, operation)
    move_back(worktree, kept, saved.head if saved else None, job.live_source)


def _fill_in(workspace: Workspace, saved: SavedWorktree, kept: Path) -> None:
    """Write the files that were deleted as reproducible, and put back HEAD and the index."""
    job, worktree, confinement = workspace.job, workspace.worktree, workspace.confinement
    write_missing(worktree, saved.tree, confinement if has_own_filters(job.repository) else None)
    repair_pointers(worktree.checkout)
    populate(worktree.checkout, job.live_source)
    if saved.branch == job.branch:  # else detached, as a branch of the user's may have moved on
        worktree.git.run("symbolic-ref", "HEAD", job.ref)
    restore_index(worktree, saved.index_tree)
    if workspace.copied:
        workspace.copy_included()
    restore_rescued(worktree, kept, confinement)
