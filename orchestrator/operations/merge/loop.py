"""The loop of a merge: stack the jobs, check if need be, land by compare-and-swap, or repeat."""

from contextlib import ExitStack
from typing import NamedTuple, Protocol

from orchestrator.errors import NextStep, SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import Work, current_work
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations import operation_log
from orchestrator.operations.merge.afterwards import clear_away, warn
from orchestrator.operations.merge.commit import make_commits
from orchestrator.operations.merge.intent import state_intent
from orchestrator.operations.operation_log import Operation
from orchestrator.operations.removal import Tally
from orchestrator.operations.target_move import ATTEMPTS, try_landing, turn_to_land
from orchestrator.review.proposal import has_nothing, job_refusals
from orchestrator.review.results import Merged
from orchestrator.review.stack import Requests, Stack, Subject, stack_up
from orchestrator.review.target import Target, local_changes
from sandbox.landing.destination import Obstacle
from sandbox.system.locks import locked

_MOST_CHECK_ROUNDS = 5
Outcomes = dict[str, Merged | SidebranchError]


class Sorted(NamedTuple):
    """The jobs to try next, in this order; those that failed; and what has passed."""

    order: list[str]
    failed: dict[str, SidebranchError]
    passed: set[Subject]


class Checker(Protocol):
    def sort_out(self, stack: Stack) -> Sorted:
        """All else is in order, but the checks have yet to pass. No lock is held."""

    def before_landing(self, stack: Stack) -> None:
        """The last moment to call it off."""


class ChecksNeeded(Exception):
    def __init__(self, stack: Stack) -> None:
        self.stack = stack


class InCaller:
    """Checks end all descendants of their process, so a caller's own can run none."""

    def sort_out(self, stack: Stack) -> Sorted:
        raise ChecksNeeded(stack)

    def before_landing(self, stack: Stack) -> None:
        pass


def merge(context: Context, requests: Requests, checker: Checker) -> Outcomes:
    """The jobs share a target, which moves once: to the top of all that can land."""
    operations = {job_id: Operation(kind="merge", state="landing") for job_id in requests}
    outcomes: Outcomes = {}
    order, works, rounds, passed = list(requests), None, 0, set[Subject]()
    with ExitStack() as alive, ExitStack() as turn:
        for operation in operations.values():
            alive.enter_context(operation_log.working_on(context, operation.id))
        for _ in range(ATTEMPTS):
            works = works or _take_turn(context, requests, order, turn, outcomes)
            stack = stack_up(context, works, requests, works)
            if stack.proposals and stack.needs_checks and stack.subject not in passed:
                turn.close()
                works, rounds = None, rounds + 1
                if rounds > _MOST_CHECK_ROUNDS:
                    raise _too_busy(stack.target)
                order, failed, passed = checker.sort_out(stack)
                outcomes |= failed
            elif (
                not stack.proposals
                or stack.request.dry_run
                or _land(context, [operations[job.id] for job in stack.jobs], stack, checker)
            ):
                break
        else:
            message = f"{stack.target.branch} or its files keep changing. Try again in a moment."
            raise SidebranchError("LOCAL_CHANGES", message, paths=[])
        turn.close()
        outcomes |= stack.refused
        for job in stack.jobs:
            try:
                with named_failures():
                    work, request = stack.works[job.id], requests[job.id]
                    outcomes[job.id] = _finish(context, operations[job.id], work, request)
            except SidebranchError as error:
                outcomes[job.id] = error
    return outcomes


def only_result(outcomes: Outcomes) -> Merged:
    [outcome] = outcomes.values()
    if isinstance(outcome, SidebranchError):
        raise outcome
    return outcome


def _take_turn(
    context: Context, requests: Requests, order: list[str], turn: ExitStack, outcomes: Outcomes
) -> dict[str, Work]:
    """The jobs' locks, then the repository's. The slow look at the worktrees comes in between."""
    works: dict[str, Work] = {}

    def read(job_id: str) -> None:
        try:
            with named_failures():
                works[job_id] = _mergeable_work(context, job_id, requests[job_id])
        except SidebranchError as error:
            outcomes[job_id] = error
            works.pop(job_id, None)

    for job_id in sorted(order):
        turn.enter_context(locked(context.home.job_lock(job_id)))
    for job_id in order:
        read(job_id)
    for work in list(works.values())[:1]:
        turn.enter_context(turn_to_land(context, work.job.repository))
    for job_id, work in list(works.items()):
        if context.store.get(job_id).last_operation_id != work.job.last_operation_id:
            read(job_id)  # a crashed merge had landed
    return works


def _mergeable_work(context: Context, job_id: str, request: MergeRequest) -> Work:
    job = context.store.get(job_id)
    job.require_settled()
    work = current_work(context, job)
    if refusal := has_nothing(work.job) or next(job_refusals(work, request), None):
        raise refusal
    return work


def _too_busy(target: Target) -> SidebranchError:
    cause = f"{target.branch} moved {_MOST_CHECK_ROUNDS} times while the checks ran."
    step = NextStep("Merge again when it is quieter, or with {skip_checks}.")
    return SidebranchError("HEAD_MOVED", cause, step)


def _land(context: Context, operations: list[Operation], stack: Stack, checker: Checker) -> bool:
    commits = make_commits(context, stack)
    checker.before_landing(stack)  # a signer may have taken long
    lowest = state_intent(context, operations, stack, commits)
    reason = f"sidebranch: {stack.request.strategy} {' '.join(job.branch for job in stack.jobs)}"
    try:
        return try_landing(context, lowest, stack.target.checkout, stack.top.update, reason)
    except Obstacle as error:
        raise local_changes(error) from None


def _finish(context: Context, operation: Operation, work: Work, request: MergeRequest) -> Merged:
    job, tally = work.job, Tally()
    if request.dry_run:
        return Merged(job=job.public(), commit=None, operation_id=None, pending=False)
    if request.strategy == "apply" and request.message:
        warn(context, job.id, "ARGUMENT_IGNORED", "message was not used: apply makes no commit.")
    clear_away(context, operation, tally, work.found)
    assert operation.merge
    return Merged(
        job=context.store.get(job.id).public(),
        commit=operation.merge.commit,
        operation_id=operation.id,
        pending=False,
        not_recoverable=tally.not_recoverable,
    )
