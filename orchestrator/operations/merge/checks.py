"""Running the checks on a stack, in a process that outlives the caller."""

import os
import zlib
from contextlib import ExitStack

from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord, name_some
from orchestrator.jobs.verdict import record_results
from orchestrator.operations.merge.loop import Outcomes
from orchestrator.operations.target_move import repository_lock_name
from orchestrator.review.proposal import checks_failed
from orchestrator.review.results import Merged
from orchestrator.review.stack import Stack, Subject
from orchestrator.runs.checks import equivalents
from orchestrator.tasks.background import Trial
from orchestrator.tasks.fresh_checkout import check_commit, store_verdict
from sandbox.overlay.lineage import with_overlay


class StackChecks:
    """No tree is checked twice against the same commands. `turns` holds the locks that it takes."""

    def __init__(self, trial: Trial, turns: ExitStack) -> None:
        self._trial, self._turns = trial, turns
        self._targets: set[str] = set()
        self._results: dict[Subject, list[CheckResult]] = {}
        self._last_passed: Stack | None = None

    @property
    def passed(self) -> set[Subject]:
        return {each for each, results in self._results.items() if not _failed(results)}

    def had_to_wait(self, stack: Stack) -> bool:
        """Take the target's turn, or each landing would send the others back to their checks.

        After a wait, the target has probably moved.
        """
        branch = zlib.crc32(os.fsencode(stack.target.branch))
        name = f"{repository_lock_name(stack.top.job.repository)}-checks-{branch}"
        if name in self._targets:
            return False
        has_waited = self._turns.enter_context(self._trial.turn(name))
        self._targets.add(name)
        return has_waited

    def failures(self, stack: Stack) -> list[CheckResult]:
        if not stack.needs_checks:
            return []
        if stack.subject not in self._results:
            self._results[stack.subject] = self._run(stack)
        if not (failed := _failed(self._results[stack.subject])):
            self._last_passed = stack
        return failed

    def _run(self, stack: Stack) -> list[CheckResult]:
        trial, jobs, start = self._trial, stack.jobs, stack.target.start
        with_whom = f" with {name_some(job.name for job in jobs)}" if jobs[1:] else ""
        trial.job_id = jobs[-1].id
        trial.log(f"\n[Checking what would land on {stack.target.branch}{with_whom}.]\n")
        commit = jobs[-1].repository.commit(stack.tree, [start] if start else [], "To check")
        results, is_own_code = check_commit(trial, jobs, commit, stack.checks)
        if _is_own_tree(stack):
            record_results(jobs[0], results)
        for job in jobs:
            store_verdict(
                trial.context, job, [stack.tree], counts=is_own_code and not _failed(results)
            )
        return results

    def failures_of_target(self, stack: Stack, names: list[str]) -> list[CheckResult]:
        """Which of these checks of the stack fail with no job in it."""
        target, jobs = stack.target, [job.model_copy(deep=True) for job in stack.jobs]
        if target.start is None or stack.request.strategy == "apply":
            return []
        checks = {name: stack.checks[name] for name in names if name in stack.checks}
        subject = target.tree, frozenset(checks.values())
        if subject not in self._results:
            self._trial.job_id = jobs[-1].id
            self._trial.log(f"\n[Checking {target.branch} by itself.]\n")
            self._results[subject], _ = check_commit(self._trial, jobs, target.start, checks)
        return _failed(self._results[subject])

    def record_on_landed(self, outcomes: Outcomes) -> None:
        """Each job that has landed shows its own checks, as they passed."""
        if not (stack := self._last_passed):
            return
        outputs = {stack.checks[each.name]: each.output for each in self._results[stack.subject]}
        for job_id in (job.id for job in stack.jobs if job.check_commands):
            result = outcomes.get(job_id)
            if isinstance(result, Merged) and result.job.review in ("merged", "applied"):
                with self._trial.context.store.edit(job_id) as job:
                    record_results(job, _own_results(job, outputs))
                result.job = job.public()


def _failed(results: list[CheckResult]) -> list[CheckResult]:
    return [result for result in results if not result.passed]


def _own_results(job: JobRecord, outputs: dict[str, str]) -> list[CheckResult]:
    return [
        CheckResult(name=name, passed=True, output=outputs[command])
        for name, command in job.check_commands.items()
        if command in outputs
    ]


def refusal_of(stack: Stack, failures: list[CheckResult]) -> SidebranchError:
    """For its top job."""
    return checks_failed(stack.top.job, failures, None if _is_own_tree(stack) else stack.top.target)


def _is_own_tree(stack: Stack) -> bool:
    """Whether it is one job, with just the files that its worktree has."""
    job = stack.top.job
    [on_disk] = job.repository.trees(with_overlay(job.repository, job.lineage))
    return len(stack.jobs) == 1 and stack.tree in equivalents(job, on_disk)
