"""Running checks. No result depends on anything that an agent wrote outside the commit."""

import os
import shlex
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from orchestrator.checkouts.lease import Lease, lease
from orchestrator.checkouts.other_code import warn_of_other_code, ways_to_other_code
from orchestrator.checkouts.session import CommandContext, Session
from orchestrator.checkouts.setup import setup_failed
from orchestrator.checkouts.surroundings import Surroundings, surroundings
from orchestrator.checkouts.variables import redirect_command
from orchestrator.checks.fixes import own_paths
from orchestrator.checks.runners import run_check
from orchestrator.errors import readable
from orchestrator.jobs.check_runs import run_key
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec, JobRecord, problem
from orchestrator.wording import name_some
from sandbox.git.three_way import changed_paths, with_paths_from
from sandbox.worktree.gather import gather, without_paths
from sandbox.worktree.write_files import switch_checkout

_SHOWN_CHARS, _LONG_CHARS = 500, 3000
_Enter = Callable[[CommandContext], AbstractContextManager[Surroundings]]


class StoredRuns(Protocol):
    def find_checks(self, spec: CheckoutSpec, key: str) -> list[CheckResult]: ...
    def save_checks(self, job: JobRecord, key: str, results: list[CheckResult]) -> None: ...


@dataclass(frozen=True)
class CheckRun:
    """The results for `commit`, which are stored under `key`.

    A check that rewrites files of the job ends the run and fails. `fixed` is then the tree with
    its changes, on which the checks should run again.
    """

    commit: str
    key: str
    results: list[CheckResult]
    fixed: str | None = None

    @property
    def failures(self) -> list[CheckResult]:
        return [result for result in self.results if not result.passed]


def run_checks(
    session: Session,
    spec: CheckoutSpec,
    commit: str,
    checks: Mapping[str, str],
    jobs: Sequence[JobRecord],
    enter: _Enter = surroundings,
    *,
    stored: StoredRuns | None = None,
) -> CheckRun:
    """Run the checks on a clean checkout of `commit`, which has these jobs.

    One with `paths` is left out if it has a `stored` pass for those files. Paths in the output are
    those of the last job's worktree.
    """
    [tree] = spec.repository.trees(commit)
    key = run_key(spec, tree, checks)
    keys = {
        name: run_key(spec, tree, {name: checks[name]})
        for name in checks
        if name in spec.check_paths
    }
    found = (
        (each for own in keys.values() for each in stored.find_checks(spec, own)) if stored else ()
    )
    held = {each.name: each for each in found if each.passed and each.name in keys}
    for name in held:
        session.events.log(f"[Check {name} has passed on the same files.]\n")
    if not (due := {name: each for name, each in checks.items() if name not in held}):
        return CheckRun(commit, key, list(held.values()))
    with lease(session, spec, commit) as leased:
        results, fixed = _run_steps(leased, due, jobs, enter) if leased.is_usable else ([], None)
        warn_of_other_code(session.warned, ways_to_other_code(leased.context))
    if leased.failed_setup and not (leased.is_usable and all(each.passed for each in results)):
        output = setup_failed(leased.spec, leased.failed_setup).message
        results.insert(0, CheckResult(name="setup", passed=False, output=output))
    for result in results if jobs else ():
        here = str(leased.context.checkout.path)
        result.output = result.output.replace(readable(here), readable(str(jobs[-1].worktree)))
        if not result.passed and (result.tests or len(result.output) >= _LONG_CHARS):
            name = shlex.quote(jobs[-1].label)
            result.output += f"[All of its output is in the log: sidebranch log {name}]\n"
    for result in results:
        result.key = keys.get(result.name) if result.name in due else None
    order = {name: number for number, name in enumerate(checks)}
    results = sorted([*held.values(), *results], key=lambda each: order.get(each.name, -1))
    return CheckRun(commit, key, results, fixed)


def run_formatter(session: Session, job: JobRecord, commit: str, command: str) -> str | None:
    """Run the formatter, and return `commit`'s tree with what it did to the job's files, if any.

    It has a lease of its own, so that nothing else that it writes can help a check.
    """
    session.warned.forget("FORMAT_FAILED")
    with (
        lease(session, job, commit) as leased,
        surroundings(leased.context, with_services=False) as around,
    ):
        files = _TrackedFiles(leased, [job])
        session.events.log(f"[Format: {command}]\n")
        result = around.run_step("format", redirect_command(leased.context, command))
        fix = files.take_changes()
    if not result.passed:
        message = f"The formatter `{command[:200]}` failed. Its output ends:"
        session.warned.warn(problem("FORMAT_FAILED", f"{message}\n{result.output[-_SHOWN_CHARS:]}"))
    return fix.tree if fix else None


def _run_steps(
    leased: Lease, checks: Mapping[str, str], jobs: Sequence[JobRecord], enter: _Enter
) -> tuple[list[CheckResult], str | None]:
    context, results = leased.context, list[CheckResult]()
    events = context.session.events
    with enter(context) as around:
        if around.failed_services:
            return [around.failed_services], None
        files = _TrackedFiles(leased, jobs)
        for name, command in checks.items():
            events.log(f"[Check: {command}]\n")
            results.append(
                result := run_check(
                    around, name, redirect_command(context, command), leased.tracked
                )
            )
            if fix := files.take_changes():
                message = readable(f"The check `{name[:100]}` changed {name_some(fix.paths)}.")
                events.log(f"[{message}]\n")
                result.passed, result.output = False, f"{result.output}{message}\n"
                return results, fix.tree
            events.log(f"[Check {'passed' if result.passed else 'failed'}.]\n")
    return results, None


class _Fix(NamedTuple):
    tree: str
    paths: list[str]


class _TrackedFiles:
    """Notices what a command does to the tracked files of a lease."""

    def __init__(self, leased: Lease, jobs: Sequence[JobRecord]) -> None:
        self._leased, self._jobs = leased, jobs
        self._times = self._change_times()

    def take_changes(self) -> _Fix | None:
        """Put back each file that has changed, and return the changes to the jobs' own files."""
        times = self._change_times()
        if not (touched := [path for path, was in self._times.items() if times.get(path) != was]):
            return None
        checkout, files = self._leased.context.checkout, self._leased.files
        repository, commit, fix = checkout.spec.repository, self._leased.context.commit, None
        own = {path for job in self._jobs for path in own_paths(job, commit)}
        own.difference_update(changed_paths(repository, commit, files))  # setup wrote those
        if candidates := own.intersection(touched, times):
            after = gather(checkout.worktree, checkout.confinement, exclude=checkout.copied).tree
            if paths := sorted(candidates.intersection(changed_paths(repository, files, after))):
                fix = _Fix(with_paths_from(repository, commit, after, paths), paths)
        without = without_paths(repository, files, touched)
        switch_checkout(checkout.worktree.checkout, without, files, checkout.confinement)
        self._times = self._change_times()
        return fix

    def _change_times(self) -> dict[str, int]:
        """Return each file's change time, which no program can set back."""
        root, times = str(self._leased.context.checkout.path), {}
        for path in self._leased.tracked:
            try:
                found = os.lstat(f"{root}/{path}")
            except OSError:
                continue
            if not stat.S_ISDIR(found.st_mode):
                times[path] = found.st_ctime_ns
        return times
