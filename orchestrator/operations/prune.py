"""Removing the jobs that need no decision. A dry run makes the same decisions, and stops there."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from orchestrator.checkouts.downloads import evict_downloads
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import ReviewState
from orchestrator.jobs.overwrite import reason_to_keep, refuse_removal
from orchestrator.jobs.own_change import Work, current_work
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import Workspace
from orchestrator.operations import operation_log
from orchestrator.operations.leftovers import clear_leftovers, clear_repositorys_caches
from orchestrator.operations.operation_log import Operation, OperationEntry
from orchestrator.operations.removal import (
    FAILURES,
    finish_operation,
    reason_of,
    remove,
)
from orchestrator.operations.target_move import landing_lock
from orchestrator.review.forecast import changes_of
from orchestrator.review.proposal import needs_uncommitted
from orchestrator.review.results import KeptJob, Pruned
from sandbox.git.three_way import merge_trees
from sandbox.landing.checkout_update import TreeChange
from sandbox.system.deletion import disk_usage
from sandbox.system.locks import locked
from sandbox.system.paths import stamp

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_COMMITS_TRIED = 20


class _Decision(NamedTuple):
    """A decision to remove a job. `verdict` is its new review, or None to leave that."""

    verdict: ReviewState | None


def prune_jobs(
    context: Context, cwd: str | None, older_than: str | None, dry_run: bool, *, caches: bool
) -> Pruned:
    cutoff = None if older_than is None else now() - _parse_age(older_than)
    repository = context.repository(cwd)
    # First, since it may refuse.
    cleared = clear_repositorys_caches(context, repository, dry_run) if caches else 0
    with landing_lock(context, repository):
        jobs = context.store.find(common_dir=repository.common_dir, only_open=True)
    awaited = {other for job in jobs if not job.settled for other in job.after}
    operation = Operation(kind="prune", state="removing")
    pruned, kept = [], []
    with operation_log.operation_lock(context, operation.id):
        try:
            for job in reversed(jobs):
                if not job.settled or job.scratch:
                    continue
                limit = None if job.id in awaited else cutoff
                try:
                    if (freed := _prune(context, operation, job.id, limit, dry_run)) is not None:
                        pruned.append(job.id)
                        cleared += freed
                except FAILURES as error:
                    kept.append(KeptJob(job_id=job.id, reason=reason_of(error)[:400]))
        finally:
            operation_id = finish_operation(context, operation)
    cleared += clear_leftovers(context, repository, dry_run)
    in_use = {job.common_dir for job in context.store.find(only_open=True)}
    in_use |= {repository.common_dir} if caches else set()  # a dry run has counted them already
    cleared += evict_downloads(context.home, in_use, dry_run=dry_run)
    return Pruned(
        jobs=[context.store.get(job_id).public(listed=True) for job_id in pruned],
        bytes_freed=cleared,
        operation_id=operation_id,
        kept=kept,
    )


def purge_removed(context: Context, cwd: str | None, dry_run: bool) -> Pruned:
    """Clear the leftovers, with all undo data of the jobs that are gone. No job is removed."""
    freed = clear_leftovers(context, context.repository(cwd), dry_run, undo_data=True)
    return Pruned(jobs=[], bytes_freed=freed, operation_id=None, kept=[])


def _parse_age(text: str) -> timedelta:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw])", text.strip())
    if found is None:
        step = NextStep("Write {older_than} as 30m, 12h, 7d or 2w.")
        raise SidebranchError("INVALID_ARGUMENT", f"{text[:100]!r} is no age.", step)
    unit = timedelta(**{_UNITS[found[2]]: 1})
    return unit * min(float(found[1]), timedelta(days=36500) / unit)


def _prune(
    context: Context, operation: Operation, job_id: str, cutoff: datetime | None, dry_run: bool
) -> int | None:
    """Remove the job if it needs no decision, and return the bytes freed. Else return None."""
    with locked(context.home.job_lock(job_id)):
        job = context.store.get(job_id)
        is_gone = not (job.has_branch or job.has_worktree or job.review in ("pending", "published"))
        if not job.settled or is_gone:
            return None
        work = current_work(context, job)
        decision = _decide(work, cutoff)
        if decision is None:
            return None
        built = disk_usage(context.home.job_files(job_id).environment)
        if dry_run:
            workspace, gathered = Workspace.of(context.home, work.job), work.found.gathered
            refuse_removal(workspace)
            if not gathered or gathered.unread:
                return built
            return built + sum(workspace.reproducible(gathered).find(job.worktree).values())
        operation.entries.append(entry := OperationEntry.of(work.job, decision.verdict))
        done = 1 + sum(bool(each.saved) for each in operation.entries)
        operation.description = f"Pruned {job.name}" if done == 1 else f"Pruned {done} jobs"
        return built + remove(context, operation, entry, work.job, work.found, measure=True)


def _decide(work: Work, cutoff: datetime | None) -> _Decision | None:
    job = work.job
    if reason_to_keep(job, work.found, "merged") is None:
        if job.review in ("merged", "applied", "empty"):
            return _Decision(None)
        if job.review in ("pending", "published") and _is_merged(job):
            return _Decision("merged")
    if job.review != "pending":
        return None
    is_orphan = not job.has_branch and not job.has_worktree  # the user deleted both by hand
    is_old = cutoff is not None and job.touched_at <= cutoff and _last_edit(work) <= cutoff
    return _Decision("discarded") if is_orphan or is_old else None


def _is_merged(job: JobRecord) -> bool:
    """Return whether the target or its upstream has, or once had, all of the job's changes."""
    repository, base, head = job.repository, job.lineage.base, job.lineage.head
    changes = changes_of(repository, base, head)
    if not changes or job.target is None:
        return False
    ref = f"refs/heads/{job.target}"
    listing = repository.git.text("for-each-ref", "--format=%(refname) %(upstream)", ref)
    names = next((line.split() for line in listing.split("\n") if line.startswith(f"{ref} ")), [])
    change = TreeChange(*repository.trees(base, head))
    for tip in dict.fromkeys(filter(None, map(repository.resolve, names))):
        if tip == base:
            continue
        if repository.is_ancestor(head, tip):
            return True
        # Later commits may have changed its lines again, so try those that may be its squash.
        touching = repository.git.with_options("--literal-pathspecs").text(
            "rev-list", "--reverse", tip, f"^{base}", "--", changes[0].path
        )
        for commit in dict.fromkeys([tip, *touching.split()[:_COMMITS_TRIED]]):
            [tree] = repository.trees(commit)
            has_all = merge_trees(repository, change.before, tree, change.after) == (tree, [])
            if has_all and not needs_uncommitted(job, change, commit, tree):
                return True
    return False


def _last_edit(work: Work) -> datetime:
    """Return when a person last committed to the job, or saved one of its files."""
    job = work.job
    times = [0.0]
    for commit in filter(None, {work.found.tip, work.found.gathered and work.found.gathered.head}):
        with suppress(ValueError):
            options = ("-1", "--no-commit-header", "--format=%ct")
            times.append(float(job.repository.git.text("rev-list", *options, str(commit), "--")))
    if work.found.gathered:
        changes = changes_of(job.repository, job.lineage.base, job.lineage.head)
        stamps = (stamp(job.worktree / change.path) for change in changes)
        times += [found[3] / 1e9 for found in stamps if found]
    return datetime.fromtimestamp(min(max(times), now().timestamp()), UTC)
