"""Reversing an operation. It refuses wherever that would cost the user a commit or an edit."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import note_elsewhere
from orchestrator.jobs.models import Problem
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
from orchestrator.operations.setup_hint import setup_hint
from orchestrator.operations.target_move import (
    ATTEMPTS,
    MOST_STACKED,
    landing_lock,
    record_landing,
    try_landing,
)
from orchestrator.review.history import HistoryEntry, batch_of, latest_to_undo, left_to_undo
from orchestrator.review.results import Undone
from orchestrator.review.target import DETACHED, read_branch, refusal, started_from
from orchestrator.review.triage import Triage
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

Move = list[Operation]  # merges that one move of their branch takes back, the lowest first


def undo_operation(context: Context, operation_id: str | None) -> Undone:
    """Reverse an operation, or all that is left of a batch. With no id, the latest here."""
    entry = _find(context, operation_id)
    left = [each for each in operation_log.members(context, entry.operation_id) if _is_left(each)]
    for operation in left:
        context.job(operation.entries[0].job_id)  # follows a repository that was moved
    moves, job_ids = _into_moves(context, left), list[str]()
    try:
        if moves[1:]:
            _require_all(context, moves)
        while moves:
            job_ids[:0] = _undo_together(context, moves[-1])
            moves.pop()
    except Obstacle as error:
        raise _cannot(context, entry, moves, job_ids, error) from None
    triage = Triage(context)
    triage.read(job_ids)
    jobs = [triage.job(job_id, listed=len(job_ids) > 1) for job_id in job_ids]
    return Undone(
        operation_id=entry.operation_id,
        description=entry.description,
        jobs=jobs,
        warnings=_setup_hints(context, entry.operation_id)[:1],
    )


def _setup_hints(context: Context, operation_id: str) -> list[Problem]:
    hints = (
        setup_hint(context, context.store.get(each.entries[0].job_id), each.merge)
        for each in operation_log.members(context, operation_id)
        if each.merge
    )
    return [each for each in hints if each]


def _find(context: Context, operation_id: str | None) -> HistoryEntry:
    if operation_id is None:
        if latest := latest_to_undo(context):
            return latest
        raise SidebranchError("CANNOT_UNDO", "This repository has no operation left to undo.")
    if entry := left_to_undo(context, operation_id):
        return entry
    for operation in operation_log.members(context, operation_id):
        _is_left(operation)
        is_undone = operation.state == "undone"
        fault = "is undone already" if is_undone else "has had its undo data pruned"
        hint = _how_to_revert([operation])
        raise SidebranchError("CANNOT_UNDO", f"Operation {operation_id} {fault}.{hint}")
    with suppress(SidebranchError):  # a job stands for its latest operation
        last = context.job(operation_id).last_operation_id
        if last and (entry := left_to_undo(context, last)):
            return entry
    message = f"There is no operation {operation_id[:100]!r}. `sidebranch history` lists them."
    raise SidebranchError("CANNOT_UNDO", message)


def _is_left(operation: Operation) -> bool:
    """Return whether the operation is still to be undone. Raise if it is under way."""
    if operation.state not in ("done", "undone", "expired"):
        raise SidebranchError("CANNOT_UNDO", f"Operation {operation.id} is unfinished. Try again.")
    return operation.state == "done"


def _cannot(
    context: Context, entry: HistoryEntry, left: list[Move], back: list[str], fault: Obstacle
) -> SidebranchError:
    what = f"Operation {entry.operation_id} ({entry.description})"
    message = f"{what} can't be undone. {fault}"
    if back:
        names = name_some(context.store.get(job_id).label for job_id in back)
        message = f"{what} was undone only for {names}. {fault}"
    batch = left_to_undo(context, batch_of(entry.operation_id))
    if batch and len(batch.job_ids) > len(entry.job_ids):
        message += f" It is part of a batch, which operation {batch.operation_id} takes back whole."
    hint = _how_to_revert([each for move in left for each in move])
    return refusal("CANNOT_UNDO", message + hint, fault.paths)


def _how_to_revert(operations: list[Operation]) -> str:
    merges = [each.merge for each in operations[::-1] if each.merge and not each.merge.undone]
    commits = [merge.commit for merge in merges if merge.commit]
    if not commits or len({merge.branch for merge in merges}) > 1:
        return ""
    mainline = "-m 1 " if merges[0].strategy == "merge" else ""
    named = " ".join(each[:12] for each in commits) if commits[1:] else commits[0]
    return f" To reverse that with new commits: git revert {mainline}{named}"


def _into_moves(context: Context, operations: list[Operation]) -> list[Move]:
    """Group the merges that landed in one move and are still there. Others are each their own."""
    moves: list[Move] = []
    below: MergeRecord | None = None
    for operation in operations:
        job, merge = context.store.get(operation.entries[0].job_id), operation.merge
        if not merge and operations[1:] and _has_moved_on(operation, operation.entries[0], job):
            continue  # of several discards, those come back that can
        if merge and operations[1:] and (merge.undone or was_dropped(job, merge)):
            merge = None
        if merge and below and _continues(below, merge) and len(moves[-1]) < MOST_STACKED:
            moves[-1].append(operation)
        else:
            moves.append([operation])
        below = merge
    return moves or [operations[-1:]]


def _continues(below: MergeRecord, merge: MergeRecord) -> bool:
    steps = ((below.files, merge.files), (below.index, merge.index))
    return (
        below.commit is not None
        and (below.branch, below.commit) == (merge.branch, merge.old)
        and below.checkout_name == merge.checkout_name
        and all((first and first.after) == (second and second.before) for first, second in steps)
    )


def _as_one(move: Move) -> MergeRecord:
    """Return the record that a single merge of all these jobs would have."""
    lowest, top = move[0].merge, move[-1].merge
    assert lowest and top
    steps = {
        name: TreeChange(getattr(lowest, name).before, getattr(top, name).after)
        for name in ("files", "index")
        if getattr(lowest, name)
    }
    return lowest.model_copy(update={"commit": top.commit, **steps})


def _require_all(context: Context, moves: list[Move]) -> None:
    """Raise what would stop any of these moves, so that a batch is not left half undone."""
    tips: dict[tuple[Repository, str], str | None] = {}  # after the moves so far
    changed: set[str] = set()
    for move in reversed(moves):
        for operation in move:
            _undoable_entries(context, operation)
        job, lowest = context.store.get(move[0].entries[0].job_id), move[0].merge
        if not lowest or lowest.undone or was_dropped(job, lowest):
            continue
        merge, place = _as_one(move), (job.repository, lowest.branch)
        tip, checkout = _present_place(job, merge)
        _require_last(move, job.repository, tips.get(place, tip))
        try:
            _plan(merge, checkout)
        except Obstacle as error:
            if not (error.paths and changed.issuperset(error.paths)):  # as a later job left them
                raise
        tips[place] = merge.old if merge.commit else tip
        changed.update(changed_paths(job.repository, *merge.files) if merge.files else ())


def _undo_together(context: Context, move: Move) -> list[str]:
    """Undo these operations, and return the jobs that came back."""
    with ExitStack() as locks:
        for operation in move:
            locks.enter_context(operation_log.operation_lock(context, operation.id))
        move = [operation_log.lookup(context, each.id) or each for each in move]
        if not all(map(_is_left, move)):
            raise Obstacle("It is undone already.")
        for job_id in sorted({entry.job_id for each in move for entry in each.entries}):
            locks.enter_context(locked(context.home.job_lock(job_id)))
        entries = [entry for each in move for entry in _undoable_entries(context, each)]
        if move[0].merge and not move[0].merge.undone:
            _take_back(context, move)
        for operation in move:
            restore_all(context, operation)
    return [entry.job_id for entry in entries]


def _has_moved_on(operation: Operation, entry: OperationEntry, job: JobRecord) -> str | None:
    """Return why the operation can no longer bring this job back, or None if it can."""
    is_merged_one = operation.merge and entry is operation.entries[0]
    is_kept_whole = entry.saved and entry.saved.folder and entry.saved.folder.exists()
    if not (is_kept_whole or pins_of(job).exist):
        return f"Job {job.label} was purged, or has expired."
    if job.last_operation_id != operation.id:
        return f"Undo operation {job.last_operation_id} on job {job.label} first."
    if not job.settled:
        return f"Job {job.label} runs again. Wait for it."
    if len(job.runs) != entry.runs and not is_merged_one:
        return f"Job {job.label} has had a follow-up since."
    return None


def _undoable_entries(context: Context, operation: Operation) -> list[OperationEntry]:
    """Return the entries whose jobs can come back. Refuse if none can, or not the merged one."""
    entries, faults = [], []
    for entry in [each for each in operation.entries if not each.undone]:
        job = context.store.get(entry.job_id)
        if fault := _has_moved_on(operation, entry, job):
            if operation.merge and entry is operation.entries[0]:
                raise Obstacle(fault)
            faults.append(fault)
        elif fault := restore_obstacle(job, entry):
            raise Obstacle(fault)
        else:
            entries.append(entry)
    if not entries:
        raise Obstacle(" ".join(faults[:3]))
    merge, job = operation.merge, context.store.get(operation.entries[0].job_id)
    if merge and not merge.undone and job.lineage.base != merge.lineage.base:
        raise Obstacle(f"Job {job.label} has been brought up to date with it since.")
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


def _take_back(context: Context, move: Move) -> None:
    lowest, merge = move[0], _as_one(move)
    job = context.store.get(lowest.entries[0].job_id)
    with landing_lock(context, job.repository):
        lowest.above = move[1:]
        for operation in move:
            operation.state = "unlanding"
        if not lowest.above and was_dropped(job, merge):
            return record_landing(context, lowest)
        reason = f"sidebranch: undo {batch_of(lowest.id) if lowest.above else lowest.id}"
        for _ in range(ATTEMPTS):
            tip, checkout = _present_place(job, merge)
            _require_last(move, job.repository, tip)
            if try_landing(context, lowest, checkout, _plan(merge, checkout), reason):
                return
        raise Obstacle(f"The files of {merge.branch} keep changing. Try again in a moment.")


def _present_place(job: JobRecord, merge: MergeRecord) -> tuple[str | None, Checkout | None]:
    """Return the tip of the merge's branch, and where that is checked out."""
    if merge.branch == DETACHED:
        checkout = started_from(job)
        return checkout.head if checkout else None, checkout
    repository, branch = job.repository, merge.branch
    tip = read_branch(repository, branch)[1]
    return tip, find_destination(repository, branch, list_worktrees(repository), job.source)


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


def _require_last(move: Move, repository: Repository, tip: str | None) -> None:
    merge, lowest = _as_one(move), _as_one(move[:1])
    if merge.commit is None:
        assert merge.files
        if tip and tip != merge.old:
            since = changed_paths(repository, merge.old or repository.empty_tree(), tip)
            if paths := sorted(set(since) & set(changed_paths(repository, *merge.files))):
                fault = f"Commits since have changed {name_some(paths)}. Use `git revert` on them."
                raise Obstacle(fault, paths)
    elif tip != merge.commit:
        raise Obstacle(f"{merge.branch} {'has moved on' if tip else 'was renamed'}.")
    elif remote := repository.refs(f"--contains={lowest.commit}", "refs/remotes/"):
        names = name_some(ref.removeprefix("refs/remotes/") for ref in remote)
        raise Obstacle(f"It was pushed to {names}.")


def _plan(merge: MergeRecord, checkout: Checkout | None) -> CheckoutUpdate | None:
    if checkout is None:
        if merge.commit is None:
            raise Obstacle(f"{merge.branch} is not checked out. Switch to it first.")
        return None
    if merge.files and merge.index and checkout.git_dir.name == merge.checkout_name:
        # Exactly what arrived goes: an edit that the user and the job had both made stays.
        index = merge.index.reversed() if merge.commit else None
        return plan_update(checkout, merge.files.reversed(), index)
    if merge.commit is None or merge.old is None:
        raise Obstacle(f"{merge.branch} is now checked out in {checkout.root}.")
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
