"""The operation log. Intent is written first, which gives both crash recovery and undo.

    landing -> removing -> done -> unlanding -> restoring -> undone
                             `-> expired

Only a merge has `landing` and `unlanding`; its process holds the repository's lock throughout.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from orchestrator.errors import readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Model, ReviewState, Strategy
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.store import repository_key
from orchestrator.review.history import IN_BATCH, OperationKind, new_operation_id, records
from sandbox.git.repository import Repository
from sandbox.landing.checkout_update import TreeChange
from sandbox.landing.transaction import LandingTransaction, RefMove
from sandbox.overlay.lineage import Lineage
from sandbox.system.locks import acquire

OperationState = Literal[
    "landing", "removing", "done", "unlanding", "restoring", "undone", "expired"
]


class SavedWorktree(Model):
    head: str
    branch: str | None
    tree: str
    index_tree: str


class RemovalBackup(Model):
    """The branch and worktree that a removal took away. Each object is pinned with the job.

    The worktree's folder is among the job's saved ones, under the operation's id.
    """

    tip: str | None
    worktree: SavedWorktree | None
    folder: Path | None = None  # where its folder is, if that could not be read


class OperationEntry(Model):
    """A job's part in an operation, with the job as it was before."""

    job_id: str
    runs: int
    review: ReviewState | None
    lineage: Lineage
    previous_operation_id: str | None
    verdict: ReviewState | None = None  # what its removal makes it
    to_remove: bool = True  # until it is removed, or found to need keeping
    saved: RemovalBackup | None = None
    remade: bool = False  # an undo has made its worktree again
    undone: bool = False

    @classmethod
    def of(cls, job: JobRecord, verdict: ReviewState | None = None) -> "OperationEntry":
        return cls(
            job_id=job.id,
            runs=len(job.runs),
            review=job.review,
            lineage=job.lineage,
            previous_operation_id=job.last_operation_id,
            verdict=verdict,
        )


class MergeRecord(Model):
    """A merge, with the job's `lineage` after it and the checkout's `index` and `files` steps."""

    strategy: Strategy
    branch: str
    old: str | None
    commit: str | None
    lineage: Lineage
    whole: bool
    skipped_checks: bool
    accepted: list[str] = []
    checkout_name: str | None = None
    index: TreeChange | None = None
    files: TreeChange | None = None
    undone: bool = False


class Operation(Model):
    """A merge, discard or prune. The first entry of a merge is the merged job.

    The merges `above` it land in the same move, and only then get records of their own. An undo
    of them all is one move too.
    """

    id: str = Field(default_factory=new_operation_id)
    kind: OperationKind
    state: OperationState
    description: str = ""
    created_at: datetime = Field(default_factory=now)
    entries: list[OperationEntry] = []
    merge: MergeRecord | None = None
    landing: LandingTransaction | None = None
    above: list["Operation"] = []

    @property
    def move(self) -> RefMove | None:
        """Return how the target branch is to move now, or None for an apply."""
        if self.merge is None or self.merge.commit is None:
            return None
        old, new = self.merge.old, self.merge.commit
        if self.above and (top := self.above[-1].merge):
            new = str(top.commit)
        return RefMove(new, old) if self.state == "unlanding" else RefMove(old, new)


def save(context: Context, operation: Operation) -> None:
    record = json.dumps(operation.model_dump(exclude={"state"}), default=str)
    with context.store.transaction() as database:
        database.execute(
            "INSERT INTO operations (id, repository, state, record)"
            " SELECT ?1, repository, ?2, ?3 FROM jobs WHERE id = ?4"
            " ON CONFLICT (id) DO UPDATE SET state = ?2, record = ?3",
            (operation.id, operation.state, record, operation.entries[0].job_id),
        )
    if not database.in_transaction and operation.state not in ("done", "undone", "expired"):
        context.store.sync()  # an intent must be on the disk before what it announces


def forget(context: Context, operation: Operation) -> None:
    """Delete the record of an operation that changed nothing."""
    context.store.database.execute("DELETE FROM operations WHERE id = ?", (operation.id,))


def _select(context: Context, condition: str, *values: str | int) -> list[Operation]:
    return [Operation.model_validate(each) for each in records(context, condition, *values)]


def lookup(context: Context, operation_id: str) -> Operation | None:
    return next(iter(_select(context, "WHERE id = ?", readable(operation_id))), None)


def unfinished_landings(context: Context, repository: Repository) -> list[Operation]:
    return _select(
        context,
        "INDEXED BY operations_by_state WHERE state IN ('landing', 'unlanding') AND repository = ?",
        repository_key(repository.common_dir),
    )


def members(context: Context, operation_id: str) -> list[Operation]:
    """Return the operation with this id, or else all of that batch, oldest first."""
    return _select(context, f"WHERE {IN_BATCH} ORDER BY sequence", readable(operation_id))


def undoable_in(context: Context, repository: Repository) -> list[Operation]:
    condition = "INDEXED BY operations_by_repository WHERE repository = ? AND state = 'done'"
    return _select(context, condition, repository_key(repository.common_dir))


def liveness_lock(context: Context, operation_id: str) -> Path:
    return context.home.folder("live") / f"operation-{operation_id}.lock"


@contextmanager
def operation_lock(context: Context, operation_id: str) -> Iterator[None]:
    """Hold the operation's lock, so that nobody else recovers or undoes it."""
    path = liveness_lock(context, operation_id)
    with open(acquire(path), "rb"):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
