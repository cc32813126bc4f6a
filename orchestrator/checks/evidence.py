"""Finding out, by further runs of its checks, what a job's green rests on."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.checkouts.session import Session
from orchestrator.checks.harness import Harness
from orchestrator.checks.run import StoredRuns, run_checks
from orchestrator.checks.runners import RUNNER
from orchestrator.errors import readable
from orchestrator.jobs.check_runs import own_commit, run_key
from orchestrator.jobs.models import CheckResult, Evidence
from orchestrator.jobs.records import JobRecord, Warned
from orchestrator.wording import name_some, shortened
from sandbox.overlay.lineage import overlay_commit
from sandbox.system.locks import try_acquire

_MOST_RESTORED, _MOST_FAILED, _NAME_CHARS = 50, 5, 200


@dataclass
class FurtherRuns:
    """Runs of a job's checks on trees that are made from its base and its present files."""

    session: Session
    job: JobRecord
    stored: StoredRuns

    @cached_property
    def head(self) -> str:
        return own_commit(self.job)

    @cached_property
    def base(self) -> str:
        """The job's base, with the user's uncommitted work, whose tests are theirs too."""
        return own_commit(self.job, self.job.lineage.base)

    @cached_property
    def harness(self) -> Harness:
        job = self.job
        return Harness(job.repository, self.base, self.head, job.check_commands.values())

    def find(self, tree: str, checks: Mapping[str, str]) -> list[CheckResult]:
        """Return the stored results of these checks, from a run of them or of all the job's."""
        for each in (self.job.check_commands, checks):
            found = self.stored.find_checks(self.job, run_key(self.job, tree, each))
            if (wanted := [result for result in found if result.name in checks]) and (
                len(wanted) == len(checks)
            ):
                return wanted
        return []

    def run(
        self, tree: str, checks: Mapping[str, str], why: str, seconds: float | None = None
    ) -> list[CheckResult]:
        """Run checks on `tree`. A run that `seconds` has cut short is not stored."""
        job, began = self.job, time.monotonic()
        seconds = seconds or self.session.timeout_seconds
        session = replace(self.session, warned=Warned(), timeout_seconds=seconds)
        session.events.log(readable(f"\n[{why}]\n"))
        commit = overlay_commit(job.repository, self.head, tree) or self.head
        run = run_checks(session, job, commit, checks, [], stored=self.stored)
        if time.monotonic() - began < seconds:
            self.stored.save_checks(job, run.key, run.results)
        return run.results

    def on_base(self, checks: Mapping[str, str]) -> list[CheckResult]:
        """Return the results of these checks on the base. Jobs that share it share one run."""
        [tree] = self.job.repository.trees(self.base)
        with self._turn(f"count-{tree[:2]}"):
            why = "Running the checks on the job's base, to count its tests."
            return self.find(tree, checks) or self.run(tree, checks, why)

    @contextmanager
    def _turn(self, name: str) -> Iterator[None]:
        while (lock := try_acquire(self.session.home.job_lock(name))) is None:
            self.session.events.raise_if_stopped()
            time.sleep(0.05)
        try:
            yield
        finally:
            os.close(lock)

    def with_tests(self, results: Sequence[CheckResult]) -> dict[str, str]:
        """Return the checks that reported tests in `results`, or that name a test runner."""
        counted = {each.name for each in results if each.tests}
        return {
            name: command
            for name, command in self.job.check_commands.items()
            if name in counted or RUNNER.search("\n".join(self.harness.expand([command])))
        }


def gather_evidence(runs: FurtherRuns) -> None:
    """Set the job's evidence. Only a job whose checks have passed costs a further run."""
    job, harness = runs.job, runs.harness
    restored = [readable(path) for path in harness.restored]
    # A proof holds for as long as the result that it began with.
    proof = job.current_evidence.model_dump(include={"new_tests", "unguarded", "untried"})
    job.evidence_key = job.key_for_evidence
    job.evidence = evidence = Evidence(
        old_tests="unknown" if restored else "unchanged",
        restored=restored[:_MOST_RESTORED],
        tests_after=passed_tests(job.checks),
        **proof,
    )
    if not (job.checks_passed and job.files_changed):
        return
    old: list[CheckResult] = []
    if restored:
        tree, checks = harness.old_tests_on_new_code(), job.check_commands
        old = runs.find(tree, checks)
        if not (old and all(each.passed for each in old)):
            why = f"Running the checks again, with {name_some(restored)} as on the job's base."
            old = runs.run(tree, checks, why)
    counted = runs.with_tests([*job.checks, *old])
    before = runs.on_base(counted) if counted else []
    evidence.tests_before = passed_tests(before)
    # A check may pass although its runner reports failures, as after `|| true`.
    excused = {each.name: each.tests.failed for each in before if each.tests and each.passed}
    failed = [
        each
        for each in old or job.checks
        if not each.passed or (each.tests and each.tests.failed > excused.get(each.name, 0))
    ]
    if any(each.name not in job.check_commands for each in failed):
        return  # setup or the services failed, so no test ran
    if failed:
        names = (name for each in failed for name in failing_names(each))
        evidence.old_tests = "failed"
        evidence.failed = [shortened(name, _NAME_CHARS) for name in names][:_MOST_FAILED]
    elif restored:
        evidence.old_tests = "passed"


def failing_names(result: CheckResult) -> list[str]:
    return result.tests.failing if result.tests and result.tests.failing else [result.name]


def passed_tests(results: Sequence[CheckResult]) -> int | None:
    counts = [each.tests.passed for each in results if each.tests]
    return sum(counts) if counts else None
