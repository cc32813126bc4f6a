"""Finding out which jobs of a stack are good, in few runs of the checks."""

from bisect import bisect_left
from typing import Protocol

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.review.proposal import target_fails
from orchestrator.review.stack import Stack, refusal_of, stack_up


class StackChecks(Protocol):
    def has_passed(self, stack: Stack) -> bool: ...

    def failures(self, stack: Stack) -> list[CheckResult]: ...

    def failures_of_target(self, stack: Stack, names: list[str]) -> list[CheckResult]: ...


def bisect_stack(
    context: Context, checks: StackChecks, whole: Stack
) -> tuple[list[str], dict[str, SidebranchError]]:
    """Take out the lowest job at which the stack fails, until the rest pass.

    Such a job is only a suspect unless what lies beneath it has passed the same check, since the
    target may fail that by itself. A suspect gets a second try, on top of all that has passed.
    """
    order, stack, retried = list(whole.works), whole, dict[str, Stack]()
    failed: dict[str, Stack] = {}  # each job, at the top of the stack that failed
    while stack.proposals:
        suspects = [job_id for job_id, each in failed.items() if not _is_proven(checks, each)]
        if culprit := _first_failure(checks, stack, [failed[each] for each in suspects]):
            failed[culprit.top.job.id] = culprit
        elif again := [each for each in suspects if each not in retried]:
            retried |= {each: failed.pop(each) for each in again}
            stacked = [job.id for job in stack.jobs]
            order = list(dict.fromkeys([*stacked, *order]))
        else:
            break
        rest = [each for each in order if each not in failed]
        stack = stack_up(context, whole.works, whole.requests, rest)
        failed |= {each: retried[each] for each in stack.refused if each in retried}
    refusals = {job_id: _blame(checks, each, whole) for job_id, each in failed.items()}
    return [each for each in order if each not in failed], refusals


def _first_failure(checks: StackChecks, stack: Stack, suspects: list[Stack]) -> Stack | None:
    if len(suspects) < 2 and not checks.failures(stack):
        return None
    # On a broken target, all fails up to the job that repairs it, so halving finds nothing.
    if suspects and _target_failures(checks, suspects[0]) and checks.failures(stack.lowest(1)):
        return stack.lowest(1)
    if not checks.failures(stack):
        return None
    parts = [stack.lowest(height + 1) for height in range(len(stack.proposals))]
    known = max((n + 1 for n, part in enumerate(parts) if checks.has_passed(part)), default=0)
    return parts[
        bisect_left(parts, True, known, len(parts) - 1, key=lambda p: bool(checks.failures(p)))
    ]


def _failed_commands(checks: StackChecks, stack: Stack) -> set[str | None]:
    """None stands for the setup."""
    return {stack.checks.get(each.name) for each in checks.failures(stack)}


def _is_proven(checks: StackChecks, stack: Stack) -> bool:
    """Whether a check that fails with its top job has passed without it."""
    beneath = stack.lowest(len(stack.proposals) - 1)
    passed = {*beneath.checks.values(), None} if beneath.checks else set()
    return not passed.isdisjoint(_failed_commands(checks, stack))


def _target_failures(checks: StackChecks, stack: Stack) -> list[CheckResult]:
    """Those of the target alone, if they account for all of the stack's."""
    names = [each.name for each in checks.failures(stack)]
    failures = checks.failures_of_target(stack, names)
    return failures if {each.name for each in failures} >= set(names) else []


def _blame(checks: StackChecks, stack: Stack, whole: Stack) -> SidebranchError:
    others = [job for job in whole.jobs if job.id != stack.top.job.id]
    # A check that only one job of many has is about that job's work, which the target lacks.
    shared = {None, *(command for job in others for command in job.check_commands.values())}
    is_own_check = others and not _failed_commands(checks, stack) <= shared
    if not (_is_proven(checks, stack) or is_own_check) and (own := _target_failures(checks, stack)):
        return target_fails(stack.target, own)
    return refusal_of(stack, checks.failures(stack))
