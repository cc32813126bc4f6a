"""One merge: propose, check if need be, land by compare-and-swap, repeat if the target moved."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.overwrite import Kept
from orchestrator.jobs.own_change import Work, current_work
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.verdict import trusted_trees
from orchestrator.jobs.workspace import Found, pin
from orchestrator.operations import operation_log
from orchestrator.operations.discard import discard_into
from orchestrator.operations.merge.commit import make_commit
from orchestrator.operations.operation_log import Entry, MergeRecord, Operation
from orchestrator.operations.removal import (
    FAILURES,
    Tally,
    conclude,
    reason_of,
    remove,
    resume_removal,
)
from orchestrator.operations.target_move import (
    ATTEMPTS,
    try_landing,
    turn_to_land,
)
from orchestrator.review.proposal import Proposal, has_nothing, job_refusals, propose
from orchestrator.review.results import Merged
from orchestrator.review.target import Target, find_target, local_changes
from sandbox.landing.destination import Obstacle
from sandbox.overlay.lineage import with_base, with_overlay
from sandbox.system.locks import locked

_DONE = {"squash": "Squashed", "merge": "Merged", "apply": "Applied"}


_MOST_CHECK_ROUNDS = 5


class Unchecked(NamedTuple):
    """All else is in order, but the checks have yet to pass on `tree`."""

    proposal: Proposal
    tree: str
    parent: str | None


def merge(
    context: Context,
    job_id: str,
    request: MergeRequest,
    check: Callable[[Unchecked], bool],
    raise_if_stopped: Callable[[], None] = lambda: None,
) -> Merged:
    """`check` is called with no lock held. It says whether the tree has passed, or raises."""
    operation, tally = Operation(kind="merge", state="landing"), Tally()
    with operation_log.working_on(context, operation.id), ExitStack() as turn:
        work, rounds, passed = None, 0, set[tuple[str, str]]()
        for _ in range(ATTEMPTS):
            work = work or _take_turn(context, job_id, request, turn)
            target = find_target(context, work.job, request)
            proposal = propose(context, work, target, request)
            if proposal.refusals:
                raise proposal.refusals[0]
            unchecked, commands = _unchecked(proposal, request), work.job.commands_digest
            if unchecked and (unchecked.tree, commands) not in passed:
                turn.close()
                work, rounds = None, rounds + 1
                if rounds > _MOST_CHECK_ROUNDS:
                    raise _too_busy(target)
                if check(unchecked):
                    passed.add((unchecked.tree, commands))
            elif request.dry_run:
                return Merged(job=work.job.public(), commit=None, operation_id=None, pending=False)
            elif _land(context, operation, proposal, request, raise_if_stopped):
                break
        else:
            message = f"{target.branch} or its files keep changing. Try again in a moment."
            raise SidebranchError("LOCAL_CHANGES", message, paths=[])
        turn.close()
        if request.strategy == "apply" and request.message:
            _warn(
                context, job_id, "ARGUMENT_IGNORED", "message was not used: apply makes no commit."
            )
        clear_away(context, operation, tally, work.found if work else None)
    assert operation.merge
    return Merged(
        job=context.store.get(job_id).public(),
        commit=operation.merge.commit,
        operation_id=operation.id,
        pending=False,
        not_recoverable=tally.not_recoverable,
    )


def _take_turn(context: Context, job_id: str, request: MergeRequest, turn: ExitStack) -> Work:
    """The job's lock, then the repository's. The slow look at the worktree comes in between."""
    turn.enter_context(locked(context.home.job_lock(job_id)))
    work = _mergeable_work(context, job_id, request)
    turn.enter_context(turn_to_land(context, work.job.repository))
    if context.store.get(job_id).last_operation_id != work.job.last_operation_id:
        return _mergeable_work(context, job_id, request)  # a crashed merge had landed
    return work


def _mergeable_work(context: Context, job_id: str, request: MergeRequest) -> Work:
    job = context.store.get(job_id)
    job.require_settled()
    work = current_work(context, job)
    if refusal := has_nothing(work.job) or next(job_refusals(work, request), None):
        raise refusal
    return work


def _unchecked(proposal: Proposal, request: MergeRequest) -> Unchecked | None:
    job, tree, parent = proposal.job, proposal.tree, proposal.target.start
    if request.skip_checks or not job.check_commands:
        return None
    if request.strategy == "apply":
        # Nothing is committed, so what must pass is the job beside the work that it started from.
        repository = job.repository
        parent = repository.commit(proposal.change.after, [job.lineage.base], "To check")
        [tree] = repository.trees(with_overlay(repository, replace(job.lineage, head=parent)))
    return None if tree in trusted_trees(job) else Unchecked(proposal, tree, parent)


def _too_busy(target: Target) -> SidebranchError:
    cause = f"{target.branch} moved {_MOST_CHECK_ROUNDS} times while the checks ran."
    step = NextStep("Merge again when it is quieter, or with {skip_checks}.")
    return SidebranchError("HEAD_MOVED", cause, step)


def _land(
    context: Context,
    operation: Operation,
    proposal: Proposal,
    request: MergeRequest,
    raise_if_stopped: Callable[[], None],
) -> bool:
    commit = None if request.strategy == "apply" else make_commit(context, proposal, request)
    raise_if_stopped()  # a signer may have taken long
    _state_intent(context, operation, proposal, request, commit)
    reason = f"sidebranch: {request.strategy} {proposal.job.branch}"
    try:
        return try_landing(context, operation, proposal.target.checkout, proposal.update, reason)
    except Obstacle as error:
        raise local_changes(error) from None


def _state_intent(
    context: Context,
    operation: Operation,
    proposal: Proposal,
    request: MergeRequest,
    commit: str | None,
) -> None:
    job, target, update = proposal.job, proposal.target, proposal.update
    whole = proposal.chosen is None
    base = job.lineage.head
    if not whole:
        base = job.repository.commit(proposal.change.after, [job.lineage.base], "The merged part")
    lineage = with_base(job.repository, job.lineage, base)
    trees = (
        {*update.index, *update.files} - {target.tree, commit and proposal.tree}
        if update
        else set()
    )
    before_and_after = (job.lineage.base, job.lineage.overlay, base, lineage.overlay)
    pin(job, *filter(None, (commit, target.tip, *trees, *before_and_after)))

    skipped_checks = request.skip_checks and bool(job.check_commands)
    operation.merge = MergeRecord(
        strategy=request.strategy,
        branch=target.branch,
        old=target.tip,
        commit=commit,
        lineage=lineage,
        whole=whole,
        skipped_checks=skipped_checks,
        checkout_name=target.checkout.git_dir.name if target.checkout else None,
        index=update.index if update else None,
        files=update.files if update else None,
    )
    operation.description = (
        f"{_DONE[request.strategy]} {'' if whole else 'part of '}{job.name} into {target.branch}"
        + (", skipping its checks" if skipped_checks else "")
    )
    operation.entries = [Entry.of(job)]
    operation.entries[0].to_remove = whole and not (request.keep or job.scratch)
    if request.discard_other_attempts:
        operation.entries += map(Entry.of, _other_attempts(context, job))


def _other_attempts(context: Context, job: JobRecord) -> list[JobRecord]:
    return [
        other
        for other in context.store.find(common_dir=job.common_dir, only_open=True, undecided=True)
        if job.attempt_group and other.attempt_group == job.attempt_group and other.id != job.id
    ]


def clear_away(
    context: Context, operation: Operation, tally: Tally, merged: Found | None = None
) -> None:
    """What follows a landing, also after a crash."""
    with locked(context.home.job_lock(operation.entries[0].job_id)):
        _remove_merged(context, operation, tally, merged)
    _discard_other_attempts(context, operation, tally)
    conclude(context, operation)


def _remove_merged(
    context: Context, operation: Operation, tally: Tally, merged: Found | None
) -> None:
    """The merge has landed, so a worktree that must stay is a warning, not a refusal."""
    entry = operation.entries[0]
    if not entry.to_remove or resume_removal(context, operation, entry):
        return
    job = context.store.get(entry.job_id)
    if len(job.runs) != entry.runs or job.last_operation_id != operation.id:
        entry.to_remove = False
        return
    try:
        if merged is None:
            work = current_work(context, job)
            job, merged = work.job, work.found
        if job.review == "pending":
            raise Kept("It was edited while the merge ran. Review and merge that too.")
        return remove(context, operation, entry, job, merged, tally)
    except FAILURES as error:
        if entry.saved:
            return  # half removed: the next command tries again
        reason = reason_of(error)
    with suppress(*FAILURES):
        current_work(context, context.store.get(job.id))  # an edit makes it pending again
    entry.to_remove = False
    _warn(context, job.id, "WORKTREE_KEPT", f"The worktree and branch stay. {reason}")


def _discard_other_attempts(context: Context, operation: Operation, tally: Tally) -> None:
    for entry in [each for each in operation.entries[1:] if each.to_remove]:
        try:
            discard_into(context, operation, entry.job_id, tally, only_pending=True)
        except FAILURES as error:
            message = f"Attempt {entry.job_id} was not discarded. {reason_of(error)}"
            _warn(context, operation.entries[0].job_id, "ATTEMPT_KEPT", message)


def _warn(context: Context, job_id: str, code: str, message: str) -> None:
    with context.store.edit(job_id) as job:
        job.warn(problem(code, message))
