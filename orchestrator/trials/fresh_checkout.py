"""Running a job's checks on the tree that a merge would commit."""

import subprocess
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.execution.checks import KEPT_TREES, run_checks
from orchestrator.execution.ports import claim_ports
from orchestrator.execution.prepare import run_setup
from orchestrator.execution.run_context import RunContext, Unattended
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.workspace import Workspace, drop_traces
from orchestrator.operations.merge import Unchecked
from orchestrator.review.proposal import checks_failed
from sandbox.git.registry import Worktree, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.locks import is_held, locked
from sandbox.system.process import adopt_orphans
from sandbox.worktree.delete import delete_worktree

_FOLDER = "_checks"


def check_merge(context: Context, unchecked: Unchecked) -> SidebranchError | None:
    """Put a pass on record, or return the refusal."""
    proposal, tree, parent = unchecked
    job = proposal.job
    commit = job.repository.commit(tree, [parent] if parent else [], "To check")
    results = _check_commit(context, job, commit)
    if not all(result.passed for result in results):
        return checks_failed(job, results, proposal.target.branch)
    with context.store.edit(job.id) as stored:
        stored.passed_trees = [*stored.passed_trees[-KEPT_TREES:], tree]
        if proposal.chosen is None and stored.lineage.head == job.lineage.head:
            stored.checks = results
    return None


def _check_commit(context: Context, job: JobRecord, commit: str) -> list[CheckResult]:
    """Check exactly `commit`, in a worktree of its own that gets the job's setup.

    This ends all descendants of its process, so it needs a process of its own.
    """
    adopt_orphans()
    trial = job.model_copy(deep=True)
    trial.id, trial.worktree = f"{job.id}-checks", job.worktree_root / _FOLDER / job.id
    trial.port = claim_ports(context.home, trial.id)
    run_context = RunContext(trial, context.home, context.settings, Unattended())
    with locked(context.home.job_lock(trial.id)):
        _clear(context, job)
        try:
            context.home.folder("data", trial.id)
            run_context.workspace.create(
                commit, on_branch=False, use_spare=run_context.settings.spare_worktrees
            )
            if job.setup:
                run_setup(run_context, job.setup)
            elif job.has_worktree and job.worktree.is_dir():
                _copy_ignored(Workspace.of(context.home, job), trial.worktree)
            return run_checks(run_context)
        except SidebranchError as error:
            return [CheckResult(name="setup", passed=False, output=error.message)]
        finally:
            _clear(context, job)


def _copy_ignored(workspace: Workspace, destination: Path) -> None:
    """With no setup, the dependencies are whatever the agent installed."""
    gathered = workspace.look().gathered
    for name in gathered.ignored if gathered else ():
        source, copy = workspace.worktree.path / name, destination / name
        is_cache = source.name == "__pycache__"
        inside = copy.parent.resolve().is_relative_to(destination)
        if inside and not is_cache and not copy.exists() and not copy.is_symlink():
            copy.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-RPp", source, copy], check=False, capture_output=True)


def _clear(context: Context, job: JobRecord) -> None:
    trial_id, repository = f"{job.id}-checks", job.repository
    delete_worktree(Worktree(repository, job.worktree_root / _FOLDER / job.id), job.worktree_root)
    drop_traces(context.home, repository, trial_id, job.worktree_root)


def clear_abandoned_checks(context: Context, repository: Repository) -> None:
    """Remove the worktrees of checks whose process was killed."""
    for entry in list_worktrees(repository):
        lock = context.home.job_lock(f"{entry.path.name}-checks")
        if entry.path.parent.name == _FOLDER and not is_held(lock):
            with suppress(SidebranchError), locked(lock):
                _clear(context, context.store.get(entry.path.name))
