"""Taking turns to land in a repository, and putting each landing's outcome on record."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.records import JobRecord, now, problem
from orchestrator.jobs.workspace import pin
from orchestrator.operations import operation_log
from orchestrator.operations.operation_log import Operation
from orchestrator.review.guards import accepted_warning
from sandbox.git.pins import Pins
from sandbox.git.repository import Checkout, Repository
from sandbox.landing.checkout_update import CheckoutUpdate
from sandbox.landing.transaction import ConcurrentChange, LandingTransaction
from sandbox.overlay.lineage import with_base
from sandbox.system.locks import locked

ATTEMPTS = 20  # against a user who keeps committing or saving
MOST_STACKED = 64  # jobs in one move; each takes open files, for its locks


def repository_lock_name(repository: Repository) -> str:
    return "repository-" + hashlib.sha256(os.fsencode(repository.common_dir)).hexdigest()[:16]


@contextmanager
def landing_lock(context: Context, repository: Repository) -> Iterator[None]:
    """Hold the repository's lock, after any job's. Settle unfinished landings at both ends."""

    def settle_unfinished() -> None:
        for operation in operation_log.unfinished_landings(context, repository):
            _settle_landing(context, repository, operation)

    with locked(context.home.job_lock(repository_lock_name(repository))):
        settle_unfinished()
        try:
            yield
        finally:
            settle_unfinished()


def try_landing(
    context: Context,
    operation: Operation,
    checkout: Checkout | None,
    update: CheckoutUpdate | None,
    reason: str,
) -> bool:
    """Move the target and its checkout, forward or back, if both are still as was planned.

    Call it in a `landing_lock`. After False, plan again: the index stays locked for the rest of
    that turn, so that the user's next commit can't get in first again.
    """
    assert operation.merge
    job = context.store.get(operation.entries[0].job_id)
    repository = job.repository
    landing = LandingTransaction.on(operation.id, operation.merge.branch, checkout)
    if operation.landing and operation.landing != landing:
        operation.landing.finish()
    operation.landing = landing
    operation_log.save(context, operation)
    for each in (operation, *operation.above):
        Pins(repository, each.entries[0].job_id).sync()
    try:
        landing.carry_out(repository, operation.move, update, reason)
        record_landing(context, operation)
    except ConcurrentChange:
        landing.roll_back()
        landing.lock_index()
        return False
    except Exception:
        is_on_record = operation.state in ("removing", "restoring")
        if not (is_on_record or _settle_landing(context, repository, operation)):
            raise
    return True


def _settle_landing(context: Context, repository: Repository, operation: Operation) -> bool:
    """Finish a landing that was cut short if its branch has moved, else roll it back."""
    landing = operation.landing
    assert landing
    if landing.has_landed(repository, operation.move):
        landing.unlock_index()
        record_landing(context, operation)
        return True
    landing.roll_back()
    landing.finish()
    if operation.state == "unlanding":
        operation.state, operation.above = "done", []
        operation_log.save(context, operation)
    else:
        operation_log.forget(context, operation)
    return False


def record_landing(context: Context, operation: Operation) -> None:
    """Record that the operation and those above it have landed, in one transaction."""
    state: operation_log.OperationState = (
        "restoring" if operation.state == "unlanding" else "removing"
    )
    operations = [operation, *operation.above]
    jobs = [_job_after(context, each) for each in operations]
    recorded = [
        each.model_copy(deep=True, update={"state": state, "above": []}) for each in operations
    ]
    with context.store.transaction():
        for job, record in zip(jobs, recorded, strict=True):
            assert record.merge
            record.merge.undone = state == "restoring"
            context.store.save(job)
            operation_log.save(context, record)
    context.store.sync()  # before the files that a roll-back needs are deleted
    for each, record in zip(operations, recorded, strict=True):
        each.state, each.merge, each.above = state, record.merge, []
    if operation.landing:
        operation.landing.finish()


def _job_after(context: Context, operation: Operation) -> JobRecord:
    """Return the job after the move, with a base that leaves it only what has not landed."""
    merge, entry = operation.merge, operation.entries[0]
    assert merge
    job = context.store.get(entry.job_id)
    job.forget("CHECKS_SKIPPED", "ACCEPTED", "WORKTREE_KEPT", "SETUP_NEEDED")
    if operation.state == "unlanding":
        is_unchanged = job.lineage == merge.lineage
        job.lineage = (
            entry.lineage
            if is_unchanged
            else with_base(job.repository, job.lineage, entry.lineage.base)
        )
        states.set_review(job, entry.review if is_unchanged else "pending")
        count_changes(job)
        pin(job)
    else:
        job.lineage, job.last_operation_id = merge.lineage, operation.id
        if merge.whole:  # its counts go on telling what landed
            states.set_review(job, "applied" if merge.strategy == "apply" else "merged")
        else:
            job.was_decided = True
            count_changes(job)
        if merge.skipped_checks:
            job.warn(problem("CHECKS_SKIPPED", "It was merged with skip_checks."))
        if merge.accepted:
            job.warn(accepted_warning(merge.accepted))
    if merge.branch == job.target and merge.commit and merge.old is None:
        job.makes_target = operation.state == "unlanding"
    job.touched_at = now()
    return job
