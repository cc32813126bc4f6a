"""Running a job's checks on a fresh checkout, with the included files and setup."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.checkouts.other_code import bring_included_files
from orchestrator.checkouts.ports import claim_ports
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.verdict import record_trees, trusted_trees
from orchestrator.jobs.workspace import Workspace, drop_traces
from orchestrator.runs.checks import failed_setup, lent_files, run_checks, warn_of_lending
from orchestrator.runs.run_context import RunContext
from orchestrator.tasks.background import Trial
from orchestrator.tasks.warm_place import warm_place
from sandbox.git.registry import Worktree, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.locks import is_held, locked
from sandbox.system.process import adopt_orphans
from sandbox.worktree.delete import RemovalRefused, delete_worktree

_FOLDER = "_checks"
_CLONE = ["--reflink=auto"] if sys.platform == "linux" else []


WARNINGS = ("TESTS_MAIN_CHECKOUT", "IGNORED_FILES_LENT")  # that each run of the checks renews


@contextmanager
def fresh_checkout(trial: Trial, job: JobRecord, commit: str) -> Iterator[RunContext]:
    """Its commands end all descendants of this process, so it needs a process of its own."""
    adopt_orphans()
    context, copy = trial.context, job.model_copy(deep=True)
    copy.id, copy.worktree = f"{job.id}-checks", job.worktree_root / _FOLDER / job.id
    copy.has_worktree, copy.included = True, []
    run_context = RunContext(copy, context.home, context.settings, trial)
    with trial.turn(copy.id):
        _clear(context, job.repository, copy.worktree)
        try:
            copy.port = claim_ports(context.home, copy.id)
            context.home.folder("data", copy.id)
            run_context.workspace.create(
                commit, on_branch=False, use_spare=context.settings.spare_worktrees
            )
            bring_included_files(run_context)
            yield run_context
        finally:
            _clear(context, job.repository, copy.worktree)


def check_commit(
    trial: Trial, jobs: Sequence[JobRecord], commit: str, checks: dict[str, str]
) -> tuple[list[CheckResult], bool]:
    """Also whether they had no way to other code. `jobs` get the warnings."""
    context, job = trial.context, _as_one(jobs, checks)
    lent = {each.id: [] if job.setup else lent_by(context, each) for each in jobs}
    adopt_orphans()
    with ExitStack() as held:
        run_context = RunContext(job, context.home, context.settings, trial)
        if warm := held.enter_context(warm_place(run_context, commit)):
            run_context, failure = warm
        else:
            run_context = held.enter_context(fresh_checkout(trial, job, commit))
            for each in reversed(jobs):
                copy_lent(lent[each.id], each.worktree, run_context.job.worktree)
            failure = failed_setup(run_context)
        results, is_own_code = (failure, False) if failure else run_checks(run_context)
    trial.raise_if_stopped()
    for each in jobs:
        each.forget(*WARNINGS)
        each.warnings += [found for found in run_context.job.warnings if found.code == WARNINGS[0]]
        warn_of_lending(each, lent[each.id])
    return results, is_own_code


def _as_one(jobs: Sequence[JobRecord], checks: dict[str, str]) -> JobRecord:
    """The top job, with all the checks, the newest setup, and confined if any of them is."""
    job, newest = jobs[-1].model_copy(deep=True), max(jobs, key=lambda each: each.created_at)
    job.check_commands, job.setup, job.setup_inputs = checks, newest.setup, newest.setup_inputs
    job.confined = any(each.confined for each in jobs)
    job.run.timeout_seconds = max(each.run.timeout_seconds for each in jobs)
    return job


def lent_by(context: Context, job: JobRecord) -> list[str]:
    workspace = Workspace.of(context.home, job)
    gathered = workspace.look().gathered
    return lent_files(workspace, gathered) if gathered else []


def store_verdict(context: Context, job: JobRecord, trees: list[str], *, counts: bool) -> None:
    """`job` is a copy that was checked. With `counts`, a merge may rely on its pass of `trees`."""
    with context.store.edit(job.id) as stored:
        if (len(stored.runs), stored.commands_digest) == (len(job.runs), job.commands_digest):
            stored.passed_trees = trusted_trees(stored)
            stored.checks, stored.tested = job.checks, job.last_tested
            record_trees(stored, trees, passed=counts)
            stored.forget(*WARNINGS)
            stored.warnings += [each for each in job.warnings if each.code in WARNINGS]


def copy_lent(names: list[str], source: Path, destination: Path) -> None:
    for name in names:
        copy = destination / name
        if copy.parent.resolve().is_relative_to(destination) and not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(
                ["cp", "-RPp", *_CLONE, source / name, copy], check=False, capture_output=True
            )


def _clear(context: Context, repository: Repository, folder: Path) -> None:
    root = folder.parent.parent
    delete_worktree(Worktree(repository, folder), root)
    drop_traces(context.home, repository, f"{folder.name}-checks", root)


def clear_abandoned_checks(context: Context, repository: Repository) -> None:
    """Remove the worktrees of checks whose process was killed."""
    for entry in list_worktrees(repository):
        lock = context.home.job_lock(f"{entry.path.name}-checks")
        if entry.path.parent.name == _FOLDER and not is_held(lock):
            with suppress(RemovalRefused), locked(lock):
                if entry.path.parent.parent == context.worktree_root or context.store.has(
                    entry.path.name
                ):
                    _clear(context, repository, entry.path)
