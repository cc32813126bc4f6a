"""Running the checks on what would land, inside a merge's task."""

import os
import time
import zlib
from contextlib import ExitStack, suppress
from dataclasses import replace

from orchestrator.checks.fixes import commit_fix_when_settled, most_rounds
from orchestrator.checks.run import run_checks
from orchestrator.errors import SidebranchError
from orchestrator.jobs.check_runs import run_key
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import name_some
from orchestrator.operations.merge_bisect import bisect_stack
from orchestrator.operations.merge_intent import other_attempts
from orchestrator.operations.target_move import repository_lock_name
from orchestrator.review.stack import Requests, Stack, refusal_of
from orchestrator.tasks.check_job import store_run
from orchestrator.tasks.task import TaskEvents
from sandbox.system.locks import try_acquire


class _Fixed(Exception):
    """A check has rewritten a job's files, so the merge must be planned again."""


class MergeChecks(ExitStack):
    """The checks of one stack. Until its block ends, other merges into its target wait."""

    def __init__(self, events: TaskEvents, heads: dict[str, str], *, blames_target: bool) -> None:
        super().__init__()
        self._events, self._context, self._heads = events, events.context, heads
        self._blames_target, self._has_turn, self._fixes = blames_target, False, 0
        self._failures: dict[str, list[CheckResult]] = {}  # by key; a later merge tries again

    def with_heads(self, requests: Requests) -> Requests:
        """Return the requests, each held to the job as it was at the call, with our fixes."""
        return {
            job_id: replace(each, expected_head=each.expected_head or self._heads[job_id])
            for job_id, each in requests.items()
        }

    def find_failing(self, stack: Stack) -> tuple[list[str], dict[str, SidebranchError]]:
        """Return the jobs to try next, in order, and a refusal for each that fails."""
        with suppress(_Fixed):
            if self._wait_for_turn(stack):
                return list(stack.works), {}
            if self._blames_target:
                return bisect_stack(self._context, self, stack)
            if failures := self.failures(stack):
                return [], {stack.top.job.id: refusal_of(stack, failures)}
        return list(stack.works), {}

    def before_landing(self, stack: Stack) -> None:
        self._events.raise_if_stopped()
        for job in stack.jobs if stack.request.discard_other_attempts else ():
            # Or discarding them would wait for this very task.
            self._events.release(*(each.id for each in other_attempts(self._context, job)))

    def _wait_for_turn(self, stack: Stack) -> bool:
        """Take the target's turn, or each landing would send the others back to their checks.

        Return whether another merge had it, which has probably moved the target.
        """
        branch = zlib.crc32(os.fsencode(stack.target.branch))
        name, has_waited = (
            f"{repository_lock_name(stack.top.job.repository)}-checks-{branch}",
            False,
        )
        while not self._has_turn:
            if (lock := try_acquire(self._context.home.job_lock(name))) is not None:
                self.callback(os.close, lock)
                self._has_turn = True
            else:
                self._log(stack, "" if has_waited else "[Waiting for other checks to end.]\n")
                self._events.raise_if_stopped()
                has_waited = True
                time.sleep(0.05)
        return has_waited

    def has_passed(self, stack: Stack) -> bool:
        return bool(stack.passing_results(self._context.store))

    def failures(self, stack: Stack) -> list[CheckResult]:
        if not stack.needs_checks or self.has_passed(stack):
            return []
        if stack.key not in self._failures:
            self._failures[stack.key] = self._run(stack)
        return self._failures[stack.key]

    def _run(self, stack: Stack) -> list[CheckResult]:
        jobs, start, session = stack.jobs, stack.target.start, self._events.session(*stack.jobs)
        with_whom = f" with {name_some(job.name for job in jobs)}" if jobs[1:] else ""
        self._log(stack, f"\n[Checking what would land on {stack.target.branch}{with_whom}.]\n")
        commit = stack.spec.repository.commit(stack.tree, [start] if start else [], "To check")
        run = run_checks(session, stack.spec, commit, stack.checks, jobs)
        self._events.raise_if_stopped()
        store_run(self._context, jobs, run, session.warned)
        if run.fixed and not stack.request.dry_run and self._fixes < most_rounds(stack.checks):
            self._fixes += 1
            heads = {
                job.id: commit_fix_when_settled(self._context, job, commit, run.fixed)
                for job in jobs
            }
            if fixed := {job_id: head for job_id, head in heads.items() if head}:
                self._heads |= fixed
                raise _Fixed
        return run.failures

    def failures_of_target(self, stack: Stack, names: list[str]) -> list[CheckResult]:
        """Return those of these checks of the stack that fail with no job in it."""
        target = stack.target
        if target.start is None or stack.request.strategy == "apply":
            return []
        checks = {
            name: stack.checks[name] for name in names if name in stack.checks
        } or stack.checks
        if (key := run_key(stack.spec, target.tree, checks)) not in self._failures:
            self._log(stack, f"\n[Checking {target.branch} by itself.]\n")
            session = self._events.session(*stack.jobs)
            self._failures[key] = run_checks(session, stack.spec, target.start, checks, []).failures
        return self._failures[key]

    def _log(self, stack: Stack, text: str) -> None:
        """Write to the log of the stack's top job, as its checks then will."""
        self._events.log_file = self._context.home.job_files(stack.top.job.id).activity
        self._events.log(text)
