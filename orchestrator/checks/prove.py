"""Showing whether a job's new tests need its change, and which of its hunks no check guards."""

import time
from collections.abc import Iterator, Mapping
from itertools import islice

from orchestrator.checks.evidence import FurtherRuns
from orchestrator.checks.harness import is_manifest
from orchestrator.errors import readable
from orchestrator.jobs.models import CheckResult, Hunk, NewTests
from sandbox.git.hunks import Reversal, list_hunks, without_hunk
from sandbox.git.three_way import changed_paths

_BUDGET_SECONDS = 600
_MOST_HUNKS, _MOST_LISTED = 10_000, 100
_PROSE = (".md", ".rst", ".txt", ".adoc")


def prove(runs: FurtherRuns, own_seconds: float) -> None:
    """Add to the evidence of a job whose checks have passed, in `own_seconds`.

    Every run is stored, so another call goes on where this one's time ran out.
    """
    job, evidence = runs.job, runs.job.evidence
    deadline = time.monotonic() + min(_BUDGET_SECONDS, runs.session.timeout_seconds)

    def results(tree: str, checks: Mapping[str, str], why: str) -> list[CheckResult]:
        """Return no results once the time is up. Code that hangs fails well before that."""
        left = deadline - time.monotonic()
        if (found := runs.find(tree, checks)) or left <= 0:
            return found
        found = runs.run(tree, checks, why, min(left, 10 + 5 * own_seconds))
        return found if time.monotonic() < deadline or all(each.passed for each in found) else []

    without = runs.harness.new_tests_on_old_code()
    evidence.new_tests = "none"
    if runs.harness.has_new_tests:
        tests = runs.with_tests(job.checks) or job.check_commands
        why = "Running the job's tests without the rest of its change."
        evidence.new_tests = _judge(results(without, tests, why), runs, tests)
    hunks = list(islice(_hunks(runs, without), _MOST_HUNKS))
    unguarded, evidence.untried = list[Hunk](), 0
    for number, hunk in enumerate(hunks):
        why = f"Taking back hunk {number + 1} of {len(hunks)}: {hunk.path}:{hunk.start}."
        is_late = evidence.untried or len(unguarded) >= _MOST_LISTED
        tree = None if is_late else without_hunk(job.repository, without, runs.head, hunk)
        if not (found := tree and results(tree, job.check_commands, why)):
            evidence.untried += 1
        elif all(each.passed for each in found):
            unguarded.append(Hunk(path=readable(hunk.path), start=hunk.start, end=hunk.end))
    evidence.unguarded = unguarded


def _judge(found: list[CheckResult], runs: FurtherRuns, tests: Mapping[str, str]) -> NewTests:
    if not found or any(each.name not in tests for each in found):
        return "unknown"
    if all(each.passed for each in found):
        return "pass_without_change"
    # The base may fail by itself, which says nothing of the new tests.
    before = {each.name: each for each in runs.on_base(tests)}
    for now in found:
        was = None if now.passed else before.get(now.name)
        if was and (
            was.passed or (was.tests and now.tests and now.tests.failed > was.tests.failed)
        ):
            return "fail_without_change"
    return "unknown"


def _hunks(runs: FurtherRuns, without: str) -> Iterator[Reversal]:
    """Yield the hunks of the product, those of prose last."""
    paths = changed_paths(runs.job.repository, without, runs.head)
    for path in sorted(paths, key=lambda each: each.endswith(_PROSE)):
        if not is_manifest(path):
            yield from list_hunks(runs.job.repository, without, runs.head, path)
