"""The loop of a merge: stack the jobs, check if need be, land by compare-and-swap, or repeat."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.own_change import Work, current_work
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations import operation_log
from orchestrator.operations.discard import clean_up_after_merge, warn
from orchestrator.operations.merge_intent import describe_merges, make_commits
from orchestrator.operations.operation_log import Operation
from orchestrator.operations.setup_hint import setup_hint
from orchestrator.operations.target_move import landing_lock, try_landing
from orchestrator.review.history import new_operation_id
from orchestrator.review.refusals import job_refusals, nothing_to_merge
from orchestrator.review.results import Merged
from orchestrator.review.stack import Requests, Stack, build_stack
from orchestrator.review.target import local_changes
from orchestrator.review.triage import Triage
from orchestrator.tasks.dependents import release_dependents
from sandbox.landing.destination import Obstacle
from sandbox.system.locks import locked

if TYPE_CHECKING:
    from orchestrator.operations.merge_checks import MergeChecks

_MOST_ROUNDS = 50  # against a user who keeps committing or saving
MergeResults = dict[str, Merged | SidebranchError]


class ChecksNeeded(Exception):
    """A stack that needs a task to check it, as checks end all descendants of their process."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack


def merge(
    context: Context, requests: Requests, checks: "MergeChecks | None", batch: str | None
) -> MergeResults:
    """Land jobs that share a target, which moves once: to the top of all that can land."""
    operations = {
        job_id: Operation(id=new_operation_id(batch), kind="merge", state="landing")
        for job_id in requests
    }
    outcomes: MergeResults = {}
    order, works = list(requests), None
    with ExitStack() as alive, ExitStack() as turn:
        for operation in operations.values():
            alive.enter_context(operation_log.operation_lock(context, operation.id))
        for _ in range(_MOST_ROUNDS):
            pinned = checks.with_heads(requests) if checks else requests
            works = works or _take_turn(context, pinned, order, turn, outcomes)
            stack = build_stack(context, works, requests, works)
            passed = stack.passing_results(context.store) if stack.needs_checks else []
            needs_hooks = stack.hooks and not stack.request.skip_checks
            messages = stack.hooked_messages(context) if needs_hooks else {}
            if (stack.needs_checks and not passed) or (
                needs_hooks and len(messages) < len(stack.jobs)
            ):
                turn.close()
                if checks is None:
                    raise ChecksNeeded(stack)
                works, (order, failed) = None, checks.find_failing(stack)
                outcomes |= failed
            elif (
                not stack.proposals
                or stack.request.dry_run
                or _land(
                    context, [operations[job.id] for job in stack.jobs], stack, messages, checks
                )
            ):
                break
        else:
            cause = f"{stack.target.branch} or its files keep changing."
            raise SidebranchError(
                "LOCAL_CHANGES", f"{cause} Merge again when it is quieter.", paths=[]
            )
        turn.close()
        outcomes |= stack.refused
        for job in stack.jobs:
            try:
                with with_error_codes():
                    work, request = stack.works[job.id], requests[job.id]
                    if stack.needs_checks and not request.dry_run:
                        _show_results(context, job, stack, passed)
                    outcomes[job.id] = _finish(context, operations[job.id], work, request)
            except SidebranchError as error:
                outcomes[job.id] = error
    for job in () if stack.proposals and stack.request.dry_run else stack.jobs:
        release_dependents(context, job.id)
    return outcomes


def _show_results(
    context: Context, job: JobRecord, stack: Stack, passed: list[CheckResult]
) -> None:
    """Give a job that has landed its own checks, as they passed on what landed."""
    outputs = {stack.checks[each.name]: each.output for each in passed}
    with context.store.edit(job.id) as stored:
        stored.checks_key = stack.key
        stored.checks = [
            CheckResult(name=name, passed=True, output=outputs[command])
            for name, command in job.check_commands.items()
        ]


def _take_turn(
    context: Context, requests: Requests, order: list[str], turn: ExitStack, outcomes: MergeResults
) -> dict[str, Work]:
    """Lock the jobs, read their worktrees, and only then take the repository's turn to land."""
    works: dict[str, Work] = {}

    def read(job_id: str) -> None:
        try:
            with with_error_codes():
                works[job_id] = _mergeable_work(context, job_id, requests[job_id])
        except SidebranchError as error:
            outcomes[job_id] = error
            works.pop(job_id, None)

    for job_id in sorted(order):
        turn.enter_context(locked(context.home.job_lock(job_id)))
    for job_id in order:
        read(job_id)
    for work in list(works.values())[:1]:
        turn.enter_context(landing_lock(context, work.job.repository))
    for job_id, work in list(works.items()):
        if context.store.get(job_id).last_operation_id != work.job.last_operation_id:
            read(job_id)  # a crashed merge had landed
    return works


def _mergeable_work(context: Context, job_id: str, request: MergeRequest) -> Work:
    job = context.store.get(job_id)
    job.require_settled()
    work = current_work(context, job)
    if refusal := nothing_to_merge(work) or next(job_refusals(work, request), None):
        raise refusal
    return work


def _land(
    context: Context,
    operations: list[Operation],
    stack: Stack,
    hooked: dict[str, dict[str, str]],
    checks: "MergeChecks | None",
) -> bool:
    commits = make_commits(context, stack, hooked)
    if checks:
        checks.before_landing(stack)  # a signer may have taken long
    lowest = describe_merges(context, operations, stack, commits)
    reason = f"sidebranch: {stack.request.strategy} {' '.join(job.branch for job in stack.jobs)}"
    try:
        return try_landing(context, lowest, stack.target.checkout, stack.top.update, reason)
    except Obstacle as error:
        raise local_changes(error) from None


def _finish(context: Context, operation: Operation, work: Work, request: MergeRequest) -> Merged:
    job = work.job
    if request.dry_run:
        return Merged(
            job=Triage(context).job(job.id), commit=None, operation_id=None, pending=False
        )
    if request.strategy == "apply" and request.message:
        warn(context, job.id, "ARGUMENT_IGNORED", "message was not used: apply makes no commit.")
    clean_up_after_merge(context, operation, work.found)
    assert operation.merge
    if hint := setup_hint(context, job, operation.merge):
        warn(context, job.id, hint.code, hint.message)
    return Merged(
        job=Triage(context).job(job.id),
        commit=operation.merge.commit,
        operation_id=operation.id,
        pending=False,
    )
