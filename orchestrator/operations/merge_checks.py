"""Checking what would land, and bisecting a stack that fails, inside a merge's task."""

import os
import time
import zlib
from bisect import bisect_left
from contextlib import ExitStack, suppress
from dataclasses import replace

from orchestrator.checks.fixes import commit_fix_when_settled, most_rounds
from orchestrator.checks.hooks import HookScene, commit_events, reword, run_hooks
from orchestrator.checks.run import CheckRun, run_checks
from orchestrator.errors import SidebranchError
from orchestrator.jobs.check_runs import run_key, save_run
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord
from orchestrator.operations.merge_intent import other_attempts
from orchestrator.operations.target_move import repository_lock_name
from orchestrator.review.proposal import Proposal
from orchestrator.review.refusals import hook_failed, target_fails
from orchestrator.review.stack import Requests, Stack, build_stack, refusal_of
from orchestrator.review.users_commits import message_to_land, our_messages
from orchestrator.tasks.check_job import store_run
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.finish import Recorder
from orchestrator.wording import name_some
from sandbox.overlay.lineage import OVERLAY_MESSAGE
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
            job_id: replace(each, expected_head=self._heads[job_id])
            for job_id, each in requests.items()
        }

    def find_failing(self, stack: Stack) -> tuple[list[str], dict[str, SidebranchError]]:
        """Return the jobs to try next, in order, and a refusal for each that fails."""
        with suppress(_Fixed):
            if self.wait_for_turn(stack.top.job, stack.target.branch):
                return list(stack.works), {}
            if not stack.request.skip_checks and (refused := self._run_hooks(stack)):
                return [each for each in stack.works if each not in refused], refused
            if self._blames_target:
                return _bisect_stack(self._context, self, stack)
            if failures := self.failures(stack):
                return [], {stack.top.job.id: refusal_of(stack, failures)}
        return list(stack.works), {}

    def _run_hooks(self, stack: Stack) -> dict[str, SidebranchError]:
        """Run the hooks for each commit in turn, and return a refusal for each job that fails."""
        context, passed = self._context, stack.hooked_messages(self._context)
        for proposal in stack.proposals if stack.hooks else ():
            job = proposal.job
            if job.id not in passed and (failures := self._run_hooks_of(stack, proposal)):
                rest = [each for each in stack.works if each != job.id]
                works = {each: stack.works[each] for each in rest}
                refused = self._run_hooks(build_stack(context, works, stack.requests, rest))
                return {job.id: hook_failed(job, failures), **refused}
        return {}

    def _run_hooks_of(self, stack: Stack, proposal: Proposal) -> list[CheckResult]:
        """Run the hooks for one commit, store the outcome, and return the failures."""
        job, target, start, hooks = proposal.job, proposal.target, stack.target.start, stack.hooks
        assert hooks
        if target.stacked:
            start = job.repository.commit(target.tree, [start] if start else [], "To check")
        self._log(stack, f"\n[Running the hooks of {target.branch} for {job.name}.]\n")
        message = message_to_land(self._context, job, stack.request.message)
        scene = HookScene(target.branch, start, proposal.tree, message)
        is_merge, session = stack.request.strategy == "merge", self._events.session(job)
        events = commit_events(is_merge=is_merge)
        run, message = run_hooks(session, stack.spec, job, hooks, events, scene)
        self._commit_fixes(stack, run, [job])
        texts = our_messages(job) if is_merge and not run.failures else []
        messages = reword(session, stack.spec, job, hooks, scene._replace(message=message), texts)
        results = run.failures or [
            CheckResult(name=old, passed=True, output=new)
            for old, new in {**messages, "": message}.items()
        ]
        if not run.fixed:  # which a real merge would commit
            key = stack.hooks_key(self._context, proposal)
            save_run(self._context.store.database, [job], key, results)
        return run.failures

    def before_landing(self, stack: Stack) -> None:
        self._events.raise_if_stopped()
        for job in stack.jobs if stack.request.discard_other_attempts else ():
            # Or discarding them would wait for this very task.
            self._events.release(*(each.id for each in other_attempts(self._context, job)))

    def wait_for_turn(self, job: JobRecord, target: str) -> bool:
        """Take the target's turn, or each landing would send the others back to their checks.

        Return whether another merge had it, which has probably moved the target.
        """
        branch = zlib.crc32(os.fsencode(target))
        name = f"{repository_lock_name(job.repository)}-checks-{branch}"
        has_waited = False
        while not self._has_turn:
            if (lock := try_acquire(self._context.home.job_lock(name))) is not None:
                self.callback(os.close, lock)
                self._has_turn = True
            else:
                self._events.log_file = self._context.home.job_files(job.id).activity
                self._events.log("" if has_waited else "[Waiting for other checks to end.]\n")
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
        message = OVERLAY_MESSAGE if stack.request.strategy == "apply" else "To check"
        commit = stack.spec.repository.commit(stack.tree, [start] if start else [], message)
        run = run_checks(
            session, stack.spec, commit, stack.checks, jobs, stored=Recorder(self._context)
        )
        self._events.raise_if_stopped()
        store_run(self._context, jobs, run, session.warned)
        self._commit_fixes(stack, run, jobs)
        return run.failures

    def _commit_fixes(self, stack: Stack, run: CheckRun, jobs: list[JobRecord]) -> None:
        most = most_rounds(stack.checks) + (len(stack.works) if stack.hooks else 0)
        if run.fixed and not stack.request.dry_run and self._fixes < most:
            self._fixes += 1
            heads = {
                job.id: commit_fix_when_settled(self._context, job, run.commit, run.fixed)
                for job in jobs
            }
            if fixed := {job_id: head for job_id, head in heads.items() if head}:
                for job_id, head in fixed.items():
                    if not stack.requests[job_id].expected_head:  # which now refuses the job
                        self._heads[job_id] = head
                raise _Fixed

    def failures_at(self, stack: Stack, commit: str | None, names: list[str]) -> list[CheckResult]:
        """Return those of these checks of the stack that fail on a commit with no job in it."""
        if commit is None or stack.request.strategy == "apply":
            return []
        named = {name: stack.checks[name] for name in names if name in stack.checks}
        checks = named or stack.checks
        [tree] = stack.spec.repository.trees(commit)
        if (key := run_key(stack.spec, tree, checks)) not in self._failures:
            name = stack.target.branch if commit == stack.target.start else "the job's base"
            self._log(stack, f"\n[Checking {name} by itself.]\n")
            session = self._events.session(*stack.jobs)
            self._failures[key] = run_checks(session, stack.spec, commit, checks, []).failures
        return self._failures[key]

    def _log(self, stack: Stack, text: str) -> None:
        """Write to the log of the stack's top job, as its checks then will."""
        self._events.log_file = self._context.home.job_files(stack.top.job.id).activity
        self._events.log(text)


def _bisect_stack(
    context: Context, checks: MergeChecks, whole: Stack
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
        stack = build_stack(context, whole.works, whole.requests, rest)
        failed |= {each: retried[each] for each in stack.refused if each in retried}
    refusals = {job_id: _blame(checks, each, whole) for job_id, each in failed.items()}
    return [each for each in order if each not in failed], refusals


def _first_failure(checks: MergeChecks, stack: Stack, suspects: list[Stack]) -> Stack | None:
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


def _failed_commands(checks: MergeChecks, stack: Stack) -> set[str | None]:
    """Return the commands that fail on the stack. None stands for the setup."""
    return {stack.checks.get(each.name) for each in checks.failures(stack)}


def _is_proven(checks: MergeChecks, stack: Stack) -> bool:
    """Return whether a check that fails with the stack's top job has passed without it."""
    beneath = stack.lowest(len(stack.proposals) - 1)
    passed = {*beneath.checks.values(), None} if beneath.checks else set()
    return not passed.isdisjoint(_failed_commands(checks, stack))


def _target_failures(checks: MergeChecks, stack: Stack) -> list[CheckResult]:
    """Return the failures of the target alone, if they account for all of the stack's."""
    names = [each.name for each in checks.failures(stack)]
    failures = checks.failures_at(stack, stack.target.start, names)
    return failures if {each.name for each in failures} >= set(names) else []


def _blame(checks: MergeChecks, stack: Stack, whole: Stack) -> SidebranchError:
    others = [job for job in whole.jobs if job.id != stack.top.job.id]
    # A check that only one job of many has is about that job's work, which the target lacks.
    shared = {None, *(command for job in others for command in job.check_commands.values())}
    is_own_check = others and not _failed_commands(checks, stack) <= shared
    if not (_is_proven(checks, stack) or is_own_check) and (own := _target_failures(checks, stack)):
        # If the job's work is what made these checks pass, any target without it fails them.
        job, names = stack.top.job, [each.name for each in own]
        if not (job.checks_passed and checks.failures_at(stack, job.lineage.base, names)):
            return target_fails(stack.target, own)
    return refusal_of(stack, checks.failures(stack))
