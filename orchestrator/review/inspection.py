"""The review: what a job changed, and what would stand in the way of merging it now."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES, Strategy
from orchestrator.jobs.own_change import DamagedJob, Work, current_work
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.requests import MergeRequest
from orchestrator.review.forecast import ConflictingJob, changes_of
from orchestrator.review.job_view import JobView
from orchestrator.review.proposal import propose, secrets_of
from orchestrator.review.refusals import job_refusals
from orchestrator.review.results import AdvisedBlocker, Conflict, FileChange, Review
from orchestrator.review.triage import Assessment, Triage
from sandbox.git.changes import ABSENT, GITLINK, Change, list_changes
from sandbox.git.client import GitError
from sandbox.git.index import IndexEntry, edit_tree, removals
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Lineage
from sandbox.system.locks import locked, try_acquire

_LEAST_FILE_BYTES = 3000
_CONFLICT_BYTES = 2000


def read_work(context: Context, job_id: str) -> Work:
    """Read the job's work as it is now, and reset the age by which it would be pruned."""
    job = context.job(job_id)
    if not job.settled:
        return current_work(context, job)
    with locked(context.home.job_lock(job.id)):
        work = current_work(context, context.store.get(job.id))
        if work.job.review == "pending":
            with context.store.edit(job.id) as stored:
                stored.touched_at = now()
    return work


def own_changes(job: JobRecord) -> Sequence[Change]:
    try:
        return changes_of(job.repository, job.lineage.base, job.lineage.head)
    except GitError:
        is_kept = job.has_branch or job.has_worktree
        if is_kept or (job.repository.exists and job.repository.resolve(job.lineage.head)):
            raise
        return ()  # purged or expired, and git has collected it


def as_shown(work: Work) -> JobRecord:
    """Return the job with its work in submodules as part of its change, for a diff."""
    job, gathered = work.job, work.found.gathered
    if not (gathered and gathered.submodule_changes):
        return job
    trees = job.lineage.base, job.lineage.head
    for change in gathered.submodule_changes:
        trees = _with_submodule_files(job.repository, trees, *change)
    return job.model_copy(update={"lineage": Lineage(*trees)})


@lru_cache(64)
def _with_submodule_files(
    repository: Repository,
    trees: tuple[str, str],
    path: str,
    module: Repository,
    old: str,
    new: str,
) -> tuple[str, str]:
    """Return both trees with the files that differ in a submodule, in place of its commit."""

    def with_files(tree: str, other: str, own: str) -> str:
        files = [
            each for each in list_changes(module, other, own) if each.mode not in (ABSENT, GITLINK)
        ]
        blobs = "".join(f"{each.blob}\n" for each in files).encode()
        pack = module.git.run("pack-objects", "--stdout", stdin=blobs).stdout
        repository.git.run("unpack-objects", stdin=pack)
        entries = [IndexEntry(each.mode, each.blob, f"{path}/{each.path}") for each in files]
        return edit_tree(repository, tree, [*removals([path], tree), *entries])

    return with_files(trees[0], new, old), with_files(trees[1], old, new)


def _strategies(context: Context, found: Assessment) -> list[Strategy]:
    """Return the strategies that would work."""
    work, blockers, squash = found
    if squash is None:
        return []
    strategies: list[Strategy] = [] if blockers else ["squash"]
    if strategies and not any(secrets_of(squash, MergeRequest(strategy="merge"))):
        strategies.append("merge")
    # On an unmoved target, apply changes the same files in the same way as the squash.
    target, apply = squash.target, MergeRequest(strategy="apply")
    is_implied = squash.update and not blockers and squash.change.before == target.tree
    may_apply = target.checkout and not any(job_refusals(work, apply))
    if may_apply and (is_implied or not propose(context, work, target, apply).refusals):
        strategies.append("apply")
    return strategies


def _view(context: Context, triage: Triage, found: Assessment) -> JobView:
    work = found.work
    return replace(
        JobView.of_record(context, work.job),
        is_read=True,
        is_damaged=work.is_damaged,
        shown=as_shown(work).lineage,
        blockers=found.blockers,
        strategies=_strategies(context, found),
        clashes=() if work.is_damaged else list(triage.conflicts(work.job)),
        readiness=triage.readiness(work.job.id),
    )


def present_view(context: Context, job_id: str) -> JobView:
    triage = Triage(context)
    try:
        found = triage.assess(read_work(context, job_id))
    except DamagedJob as damage:  # which becomes its blocker
        found = triage.damaged(context.job(job_id), damage)
    return _view(context, triage, found)


def try_view(context: Context, job_id: str) -> JobView | None:
    """Return the job's view, or None if it is locked. Polling this does not reset its age."""
    if (lock := try_acquire(context.home.job_lock(job_id))) is None:
        return None
    triage = Triage(context)
    with open(lock, "rb") as held:
        job = context.job(job_id)
        if not job.settled:
            held.close()  # a message for it need not wait
        try:
            work = current_work(context, job)
        except DamagedJob as damage:
            return _view(context, triage, triage.damaged(job, damage))
    return _view(context, triage, triage.assess(work))


def review_job(context: Context, job_id: str, cursor: str | None) -> Review:
    if cursor and not re.fullmatch("[0-9]{1,9}", cursor):
        message = "cursor is not a next_cursor of this tool. Leave it out to start from the top."
        raise SidebranchError("INVALID_ARGUMENT", message)
    view = present_view(context, job_id)
    context.store.mark_seen([view.job])
    review = Review(
        job=view.readiness.shown(view.job, listed=bool(cursor)),
        files=[],
        next_cursor=None,
        blockers=[AdvisedBlocker.of(each) for each in view.blockers],
        strategies=list(view.strategies),
        conflicts_with=conflicts_within(view.clashes, _CONFLICT_BYTES),
        under_way=view.under_way,
        landed_on=view.landing.branch if view.landing else None,
    )
    room = max(PAGE_BYTES - len(review.model_dump_json()), _LEAST_FILE_BYTES)
    changes = (
        () if view.is_damaged else own_changes(view.job.model_copy(update={"lineage": view.shown}))
    )
    first = int(cursor or 0)
    review.files = files_within(changes[first:], room)
    if (following := first + len(review.files)) < len(changes):
        review.next_cursor = str(following)
    return review


def files_within(changes: Sequence[Change], room: int) -> list[FileChange]:
    """Return as many files as fit in `room` bytes of JSON, and at least one."""
    files: list[FileChange] = []
    for file in map(_public, changes):
        if (room := room - len(file.model_dump_json())) < 0 and files:
            break
        files.append(file)
    return files


def _public(change: Change) -> FileChange:
    return FileChange(
        path=readable(change.path),
        old_path=change.old_path and readable(change.old_path),
        change=change.change,
        insertions=change.insertions,
        deletions=change.deletions,
        binary=change.binary,
    )


def conflicts_within(clashes: Sequence[ConflictingJob], room: int) -> list[Conflict]:
    return [
        Conflict(job_id=other.id, name=other.name, paths=_within(paths, room // len(clashes)))
        for other, paths in clashes
    ]


def _within(paths: list[str], room: int) -> list[str]:
    """Return as many paths as fit in `room` bytes of JSON, and at least one."""
    shown = []
    for path in paths:
        shown.append(readable(path))
        if (room := room - len(path) - 3) < 0:
            break
    return shown
