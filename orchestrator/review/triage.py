"""Gathering what `readiness.judge` needs to know of jobs: their blockers, and each other."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Job
from orchestrator.jobs.own_change import UNDECIDED, Work, current_work
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.store import repository_key
from orchestrator.review.forecast import ConflictingJob, conflicting_jobs, may_meet, target_tip
from orchestrator.review.memo import Memo
from orchestrator.review.proposal import Proposal, propose
from orchestrator.review.readiness import Readiness, judge, urgency
from orchestrator.review.refusals import hook_failed, job_refusals, nothing_to_merge
from orchestrator.review.stack import Stack, refusal_of
from orchestrator.review.target import Target, find_target
from sandbox.git.client import GitError
from sandbox.system.locks import try_acquire
from sandbox.system.paths import first_non_folder, stamp

_SQUASH = MergeRequest()
_FEW = 2
_MOST_THREADS = 8
Reader = Callable[[Context, str], Work]


class Assessment(NamedTuple):
    """A job's work, the blockers of a squash, and that squash if it was planned."""

    work: Work
    blockers: list[SidebranchError]
    squash: Proposal | None = None


def _peek(context: Context, job_id: str) -> Work:
    """Read a job's work, or take its record if somebody has its lock."""
    if (lock := try_acquire(context.home.job_lock(job_id))) is None:
        return Work(context.store.get(job_id))
    with open(lock, "rb"):
        job = context.store.get(job_id)
        return current_work(context, job) if job.settled else Work(job)


def _look_up_trees(jobs: Iterable[JobRecord]) -> None:
    """Have the trees of the jobs' commits cached, by one run of git for each repository."""
    for repository, group in groupby(jobs, lambda job: job.repository):
        lineages = [job.lineage for job in group if job.review in UNDECIDED]
        with suppress(GitError):  # a damaged job is reported when it is read
            repository.trees(*(commit for each in lineages for commit in (each.base, each.head)))


def _stamps(target: Target, paths: Iterable[str]) -> str:
    """Describe the index and these files of the target's checkout, or what is in their place."""
    if not (target.checkout and (root := target.checkout.root)):
        return ""
    files = [root / first_non_folder(root, each) for each in paths]
    return repr([*map(stamp, [target.checkout.git_dir / "index", *files])])


class Triage:
    """The judgements of one call. It reads each job and each target once, and waits for no lock."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._assessed: dict[str, Assessment] = {}
        self._judged: dict[str, Readiness] = {}
        self._targets: dict[object, Target] = {}
        self._pending = cache(self._find_pending)
        self._is_of_many = False

    def job(self, job_id: str, *, listed: bool = False) -> Job:
        """Return the job as callers see it, with `ready` and its reasons."""
        return self.readiness(job_id).shown(self.assessment(job_id).work.job, listed=listed)

    def jobs(self, job_ids: Sequence[str]) -> list[Job]:
        """Return the jobs for a list: those that need someone first, else in the given order."""
        self.read(job_ids)
        return sorted((self.job(each, listed=True) for each in job_ids), key=urgency)

    def read(self, job_ids: Sequence[str], reader: Reader | None = None) -> None:
        """Assess jobs ahead of their use: side by side, and from their memos, if they are many."""
        self._is_of_many = len(job_ids) > _FEW
        if self._is_of_many:
            _look_up_trees(map(self._context.store.get, job_ids))
        for job_id in job_ids[:_FEW]:  # which finds the usual target for the others
            self.assessment(job_id, reader)
        if self._is_of_many:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
                list(pool.map(partial(self.assessment, reader=reader), job_ids[_FEW:]))

    def assessment(self, job_id: str, reader: Reader | None = None) -> Assessment:
        if job_id not in self._assessed:
            job = self._context.store.get(job_id)
            try:
                with with_error_codes():
                    reader = reader or (_peek if job.review in UNDECIDED else None)
                    self.assess(reader(self._context, job_id) if reader else Work(job))
            except SidebranchError as damage:  # one job must not break a list
                self.damaged(job, damage)
        return self._assessed[job_id]

    def assess(self, work: Work) -> Assessment:
        """Find the blockers of work that the caller has read, and judge the job by that."""
        self._assessed[work.job.id] = found = self._blockers(work)
        return found

    def damaged(self, job: JobRecord, damage: SidebranchError) -> Assessment:
        self._assessed[job.id] = found = Assessment(Work(job, is_damaged=True), [damage])
        return found

    def readiness(self, job_id: str) -> Readiness:
        if job_id not in self._judged:
            self._judged[job_id] = Readiness()  # in a release's plan, judgements may form a circle
            self._judged[job_id] = self._judge(*self.assessment(job_id)[:2])
        return self._judged[job_id]

    def would_land(self, job_id: str) -> bool:
        """Return whether the job is ready, or waits only for jobs that would land."""
        return self.readiness(job_id).would_land

    def has_rival(self, job: JobRecord) -> bool:
        """Return whether another attempt at its task could land, so that someone must choose."""
        return any(
            not each.settled or (each.review == "pending" and not self.assessment(each.id).blockers)
            for each in self._context.store.rivals(job)
        )

    def conflicts(self, job: JobRecord) -> Iterator[ConflictingJob]:
        """Yield the pending jobs that conflict with this one, oldest first."""
        if job.review == "pending":
            yield from self._conflicts(job, self._others(job))

    def _find_pending(self, common_dir: Path) -> list[JobRecord]:
        store = self._context.store
        return store.find(common_dir=common_dir, only_open=True, reviews=["pending"])[::-1]

    def _blockers(self, work: Work) -> Assessment:
        job, store = work.job, self._context.store
        try:
            job.require_settled()
            if nothing := nothing_to_merge(work):
                raise nothing
            blockers = list(job_refusals(work, _SQUASH))
            target = self._target(job)
        except SidebranchError as refusal:
            return Assessment(work, [refusal])
        memo = self._memo_of_blockers(job, target) if self._is_of_many and not blockers else None
        if memo and (kept := memo.recall()) and kept[0] == _stamps(target, kept[1:]):
            return Assessment(work, [])
        squash = propose(self._context, work, target, _SQUASH)
        blockers += squash.refusals
        stack = Stack({job.id: work}, {job.id: _SQUASH}, [squash], {})
        results = [] if blockers else stack.results(store)
        if not all(each.passed for each in results):
            blockers.append(refusal_of(stack, results))
        hooked = [] if blockers else stack.hook_results(self._context, squash)
        if not all(each.passed for each in hooked):
            blockers.append(hook_failed(job, hooked))
        if memo and not blockers:
            read = squash.update.stamps if squash.update else {}
            stamps = repr([squash.update.index_stamp, *read.values()]) if squash.update else ""
            memo.keep([stamps, *read])
        return Assessment(work, blockers, squash)

    def _memo_of_blockers(self, job: JobRecord, target: Target) -> Memo:
        """Return the memo that the job has no blocker. A merge itself never trusts one.

        It holds the `_stamps` of the user's files that the merge would touch, then their paths.
        """
        below = [self._context.store.get(each).review for each in job.builds_on]
        query = "SELECT max(ended_at) FROM check_runs WHERE repository = ? AND instr(job_ids, ?)"
        values = repository_key(job.common_dir), job.id
        [last_run] = self._context.store.database.execute(query, values).fetchone()
        record = job.model_dump(exclude={"touched_at", "unseen"})
        place = target.start, str(target.obstacle), stamp(job.common_dir / "config")
        return Memo(self._context.home, job.id, "blockers", record, place, last_run, below)

    def _target(self, job: JobRecord) -> Target:
        place = job.common_dir, job.target, job.source
        if place in self._targets and job.target != job.branch:
            return self._targets[place]
        target = find_target(self._context, job, _SQUASH)
        if target.tip:  # where a new branch starts depends on the job
            self._targets[place] = target
        return target

    def _judge(self, work: Work, blockers: list[SidebranchError]) -> Readiness:
        job = work.job
        if job.review == "empty" and (stuck := self._holding_back(job)):
            return judge(job, [], waits_for=stuck)
        if job.review == "empty":  # it may have failed, or have a question
            return judge(job, list(job_refusals(work, _SQUASH)))
        if job.review != "pending":
            return Readiness()
        if work.is_damaged:
            return judge(job, blockers)
        if waits_for := self._waits_for(blockers):
            blockers = [each for each in blockers if each.code != "DEPENDENCY_UNMERGED"]
        return judge(
            job,
            blockers,
            waits_for=waits_for,
            may_be_picked=not self.has_rival(job) and all(self.would_land(j.id) for j in waits_for),
            conflicts_with=self._ahead_and_in_the_way(job),
            rivals=self._context.store.rivals(job),
        )

    def _holding_back(self, job: JobRecord) -> list[JobRecord]:
        """Return the dependencies whose repair would start this job again by itself."""
        if not (job.run.error and job.run.error.code == "DEPENDENCY_FAILED"):
            return []
        others = (self.assessment(each).work.job for each in job.after)
        return [
            each
            for each in others
            if each.review in (None, "pending", "empty")
            and (each.status != "completed" or each.checks_passed is False or each.question)
        ]

    def _waits_for(self, blockers: list[SidebranchError]) -> list[JobRecord]:
        """Return the unmerged dependencies, unless one of them can no longer land from here."""
        found = (each for each in blockers if each.code == "DEPENDENCY_UNMERGED")
        jobs = [self._context.store.get(i) for each in found for i in each.details["job_ids"]]
        return jobs if all(job.review in (None, "pending", "published") for job in jobs) else []

    def _ahead_and_in_the_way(self, job: JobRecord) -> list[JobRecord]:
        """Return the older jobs that would land, and then conflict with this one."""
        below = self._context.store.all_below(job)
        ahead = {
            other.id: other
            for other in self._others(job)
            if (other.created_at, other.id) < (job.created_at, job.id)
            and other.id not in below
            and not (job.attempt_group and job.attempt_group == other.attempt_group)
            and (other.id not in self._judged or self.would_land(other.id))
        }
        if not ahead:
            return []
        changes = [(each.id, each.lineage) for each in (job, *ahead.values())]
        memo = Memo(self._context.home, job.id, "conflicts", self._tip(job), changes)
        if (found := memo.recall()) is None:
            memo.keep(found := [each.job.id for each in self._conflicts(job, ahead.values())])
        # From the oldest on, which keeps the recursion shallow.
        return [ahead[each] for each in found if self.would_land(each)]

    def _others(self, job: JobRecord) -> list[JobRecord]:
        """Return the repository's pending jobs, as this call has read them or else as stored."""
        known, stored = self._assessed, self._pending(job.common_dir)
        jobs = (known[each.id].work.job if each.id in known else each for each in stored)
        return [each for each in jobs if each.review == "pending"]

    def _tip(self, job: JobRecord) -> str | None:
        target = self._targets.get((job.common_dir, job.target, job.source))
        return target.tip if target and job.target else target_tip(job)

    def _conflicts(self, job: JobRecord, others: Iterable[JobRecord]) -> Iterator[ConflictingJob]:
        if near := [each for each in others if may_meet(job, each)]:
            with suppress(GitError):
                yield from conflicting_jobs(job, near, self._tip(job))
