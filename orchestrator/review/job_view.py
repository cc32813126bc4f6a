"""The view of a job: where it stands, what it holds, and what can be done with it.

The terminal and every screen of the page draw this, and work out none of it for themselves.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple, get_args

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult, Job, Strategy
from orchestrator.jobs.own_change import UNDECIDED
from orchestrator.jobs.records import JobRecord
from orchestrator.review.forecast import ConflictingJob
from orchestrator.review.history import batch_of, left_to_undo
from orchestrator.review.readiness import Readiness
from orchestrator.review.standing import DisplayState, UnderWay, state_of
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Lineage, with_overlay

Action = Literal[
    "merge",
    "publish",
    "discard",
    "kill",
    "call-off",
    "follow-up",
    "check",
    "review",
    "preview",
    "undo",
]


_UNJUDGED = Readiness()


class LandedChange(NamedTuple):
    """The branch, commit and change of a merged job. An apply makes no `commit`."""

    branch: str | None
    commit: str | None
    change: Lineage
    job_head: str


class Undoable(NamedTuple):
    id: str
    kind: str
    description: str
    jobs: int


def _operations(context: Context, job: JobRecord) -> Iterator[tuple[str, Any, Any]]:
    """Yield the state, record and job's entry of each of its operations, newest first."""
    operation_id, query = job.last_operation_id, "SELECT state, record FROM operations WHERE id = ?"
    while operation_id and (
        row := context.store.database.execute(query, (operation_id,)).fetchone()
    ):
        operation = json.loads(row[1])
        entry: Any = next((each for each in operation["entries"] if each["job_id"] == job.id), {})
        yield row[0], operation, entry
        operation_id = entry.get("previous_operation_id")


def landed_change(context: Context, job: JobRecord) -> LandedChange | None:
    if job.review not in ("merged", "applied"):
        return None
    # The job may have been kept at its merge, and removed by a later operation.
    for _, operation, entry in _operations(context, job):
        before, merge = entry.get("lineage", {}), operation.get("merge") or {}
        if before.get("base") != before.get("head"):
            change = Lineage(before["base"], before["head"])
            if merge.get("old") and merge.get("commit"):
                change = Lineage(merge["old"], merge["commit"])
            return LandedChange(merge.get("branch"), merge.get("commit"), change, before["head"])
    return None


def undoable(context: Context, job: JobRecord) -> Undoable | None:
    """Return the operation that decided the job, or its whole batch, if that can be undone."""
    for state, operation, _ in islice(_operations(context, job), 1):
        if state == "done" and job.review in ("merged", "applied", "discarded"):
            left = left_to_undo(context, batch_of(operation["id"]))
            if left:
                return Undoable(left.operation_id, left.kind, left.description, len(left.job_ids))
    return None


class Trees(NamedTuple):
    """The two sides of a diff. Unlike commits, they stay the same for the same files."""

    base: str
    head: str


@lru_cache(256)
def _on_disk(repository: Repository, lineage: Lineage) -> str:
    return repository.trees(with_overlay(repository, lineage))[0]


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def under_way(context: Context, job_id: str) -> UnderWay | None:
    kinds = context.store.tasks_of(job_id)
    return next((kind for kind in get_args(UnderWay) if kind in kinds), None)


@dataclass(frozen=True)
class JobView:
    """A job as front ends show it. Until `is_read`, it lacks edits, blockers and readiness."""

    job: JobRecord
    under_way: UnderWay | None
    landing: LandedChange | None
    undoable: Undoable | None
    is_read: bool
    is_damaged: bool = False
    shown: Lineage | None = None  # its change, with that in submodules
    blockers: Sequence[SidebranchError] = ()
    strategies: Sequence[Strategy] = ()
    clashes: Sequence[ConflictingJob] = ()
    readiness: Readiness = _UNJUDGED

    @classmethod
    def of_record(cls, context: Context, job: JobRecord) -> "JobView":
        """Build a view from the record alone, without reading the worktree."""
        is_whole = job.settled and job.review not in UNDECIDED and not job.has_worktree
        decided = landed_change(context, job), undoable(context, job)
        return cls(job, under_way(context, job.id), *decided, is_read=is_whole)

    @cached_property
    def public(self) -> Job:
        return self.readiness.shown(self.job)

    @cached_property
    def state(self) -> DisplayState:
        return state_of(self.public, [each.code for each in self.blockers], self.under_way)

    @property
    def is_undecided(self) -> bool:
        return self.job.review in UNDECIDED

    @property
    def target(self) -> str | None:
        """Return the branch on which the job has landed, or else is to land."""
        return (self.landing and self.landing.branch) or self.job.target

    @cached_property
    def checks(self) -> list[CheckResult]:
        """Return the job's results, with failures on what would land in place of passes."""
        results = {each.name: each for each in self.job.checks}
        if self.job.checks_passed is not False:
            for blocker in self.blockers:
                for each in blocker.details.get("checks", ()):
                    results[each["name"]] = CheckResult(**each)
        return list(results.values())

    @cached_property
    def change(self) -> Trees | None:
        """Return the job's own change or the one that landed, if git still has it."""
        lineage = self.landing.change if self.landing else self.shown or self.job.lineage
        try:
            if not (repository := self.job.repository).exists:
                return None
            return Trees(*repository.trees(lineage.base, lineage.head))
        except GitError:
            return None

    @cached_property
    def on_disk(self) -> str | None:
        """Return the tree that the agent sees, which has the user's uncommitted work."""
        try:
            return self.change and _on_disk(self.job.repository, self.job.lineage)
        except GitError:
            return None

    @cached_property
    def since_follow_up(self) -> Trees | None:
        """Return the change since the latest follow-up began."""
        run = next((run for run in reversed(self.job.runs) if run.kind == "follow_up"), None)
        if not (run and self.on_disk):
            return None
        try:
            return Trees(*self.job.repository.trees(run.start_commit or self.on_disk, self.on_disk))
        except GitError:
            return None

    @property
    def stage(self) -> str:
        """Return a hash that changes when the job is decided, restored, continued or settled."""
        job = self.job
        return _digest(job.review, job.last_requested_run, job.last_operation_id)

    @property
    def content(self) -> str:
        return _digest(self.change)

    @property
    def version(self) -> str:
        """Return the token by which an action is held to what the person saw."""
        return f"{self.stage}-{self.content}"

    @cached_property
    def actions(self) -> frozenset[Action]:
        job = self.job
        is_whole = job.settled and not self.is_damaged
        is_idle = is_whole and self.under_way not in ("merge", "check")
        has_change = self.is_undecided and bool(job.files_changed)
        offered: dict[Action, object] = {
            "merge": is_idle and self.is_undecided,
            "publish": is_idle and has_change and not job.scratch,
            "discard": self.is_undecided or not job.settled or job.has_branch or job.has_worktree,
            "kill": not job.settled,
            "call-off": job.settled and self.under_way,
            "follow-up": not job.settled or (is_idle and job.review != "discarded"),
            "check": is_idle and self.is_undecided and job.check_commands,
            "review": is_whole and has_change,
            "preview": is_whole and self.is_undecided and job.preview,
            "undo": self.undoable,
        }
        return frozenset(action for action, is_offered in offered.items() if is_offered)
