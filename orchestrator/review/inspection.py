"""The review: what a job changed, and what would stand in the way of merging it now."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES, Strategy
from orchestrator.jobs.own_change import DamagedJob, Work, current_work
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.requests import MergeRequest
from orchestrator.review.forecast import changes_of, conflicts_between, target_tip
from orchestrator.review.job_view import ConflictingJob, JobView
from orchestrator.review.proposal import job_refusals, nothing_to_merge, propose, secrets_of
from orchestrator.review.results import AdvisedBlocker, Conflict, FileChange, Review
from orchestrator.review.stack import Stack, refusal_of
from orchestrator.review.target import find_target
from sandbox.git.changes import ABSENT, GITLINK, Change, list_changes
from sandbox.git.client import GitError
from sandbox.git.index import IndexEntry, edit_tree, removals
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Lineage
from sandbox.system.locks import locked, try_acquire

_LEAST_FILE_BYTES = 3000
_CONFLICT_BYTES = 2000


class Readiness(NamedTuple):
    """The blockers of a squash, and the strategies that would work."""

    blockers: list[SidebranchError]
    strategies: list[Strategy]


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


def readiness(context: Context, work: Work) -> Readiness:
    try:
        work.job.require_settled()
        if nothing := nothing_to_merge(work):
            raise nothing
        common = list(job_refusals(work, MergeRequest()))
        target = find_target(context, work.job, MergeRequest())
    except SidebranchError as refusal:
        return Readiness([refusal], [])
    squash = propose(context, work, target, MergeRequest())
    blockers = [*common, *squash.refusals]
    stack = Stack({work.job.id: work}, {work.job.id: MergeRequest()}, [squash], {})
    if not blockers and not all(each.passed for each in stack.results(context.store)):
        blockers.append(refusal_of(stack, stack.results(context.store)))
    strategies: list[Strategy] = [] if blockers else ["squash"]
    if strategies and not any(secrets_of(squash, MergeRequest(strategy="merge"))):
        strategies.append("merge")
    # On an unmoved target, apply changes the same files in the same way as the squash.
    is_implied = squash.update and not blockers and squash.change.before == target.tree
    if target.checkout and not common:
        apply = MergeRequest(strategy="apply")
        if is_implied or not propose(context, work, target, apply).refusals:
            strategies.append("apply")
    return Readiness(blockers, strategies)


def assess(context: Context, job_id: str) -> tuple[Work, Readiness]:
    """Return a job's work and readiness. Damage that stops the reading becomes its blocker."""
    try:
        work = read_work(context, job_id)
    except DamagedJob as damage:
        return Work(context.job(job_id), is_damaged=True), Readiness([damage], [])
    return work, readiness(context, work)


def _view(context: Context, work: Work, ready: Readiness) -> JobView:
    return replace(
        JobView.of_record(context, work.job),
        is_read=True,
        is_damaged=work.is_damaged,
        shown=as_shown(work).lineage,
        blockers=ready.blockers,
        strategies=ready.strategies,
        clashes=() if work.is_damaged else _forecast(context, work.job),
    )


def present_view(context: Context, job_id: str) -> JobView:
    return _view(context, *assess(context, job_id))


def try_view(context: Context, job_id: str) -> JobView | None:
    """Return the job's view, or None if it is locked. Polling this does not reset its age."""
    if (lock := try_acquire(context.home.job_lock(job_id))) is None:
        return None
    with open(lock, "rb") as held:
        job = context.job(job_id)
        if not job.settled:
            held.close()  # a message for it need not wait
        try:
            work = current_work(context, job)
        except DamagedJob as damage:
            return _view(context, Work(job, is_damaged=True), Readiness([damage], []))
    return _view(context, work, readiness(context, work))


def review_job(context: Context, job_id: str, cursor: str | None) -> Review:
    if cursor and not re.fullmatch("[0-9]{1,9}", cursor):
        message = "cursor is not a next_cursor of this tool. Leave it out to start from the top."
        raise SidebranchError("INVALID_ARGUMENT", message)
    view = present_view(context, job_id)
    context.store.mark_seen([view.job])
    review = Review(
        job=view.job.public(listed=bool(cursor)),
        files=[],
        next_cursor=None,
        blockers=[AdvisedBlocker.of(each) for each in view.blockers],
        strategies=list(view.strategies),
        conflicts_with=[
            Conflict(job_id=other.id, paths=_within(paths, _CONFLICT_BYTES // len(view.clashes)))
            for other, paths in view.clashes
        ],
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


def _forecast(context: Context, job: JobRecord) -> list[ConflictingJob]:
    if job.review != "pending" or job.scratch:
        return []
    pending = context.store.find(common_dir=job.common_dir, only_open=True, reviews=["pending"])
    others = [other for other in pending if other.id != job.id]
    tip = target_tip(job) if others else None
    found = []
    for other in reversed(others):
        with suppress(GitError):  # damage to another job is for its own review to report
            if paths := conflicts_between(job, other, tip):
                found.append(ConflictingJob(other, paths))
    return found


def _within(paths: list[str], room: int) -> list[str]:
    """Return as many paths as fit in `room` bytes of JSON, and at least one."""
    shown = []
    for path in paths:
        shown.append(readable(path))
        if (room := room - len(path) - 3) < 0:
            break
    return shown
