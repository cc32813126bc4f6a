"""Running a job's checks: after its agent, and on the tree that a merge would commit."""

import subprocess
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import SidebranchError
from orchestrator.execution.ports import claim_ports
from orchestrator.execution.prepare import run_setup
from orchestrator.execution.rewrite import restore_due_files
from orchestrator.execution.run_context import RunContext, Unattended
from orchestrator.execution.surroundings import run_users_command, surroundings
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.workspace import Workspace, drop_traces
from sandbox.git.registry import Worktree, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.locks import is_held, locked
from sandbox.system.process import adopt_orphans
from sandbox.worktree.delete import remove_worktree

_FOLDER = "_checks"
_KEPT_TREES = 20


def _run_checks(run_context: RunContext) -> list[CheckResult]:
    results = []
    with surroundings(run_context) as around:
        for name, command in run_context.job.check_commands.items():
            run_context.events.log(f"[Check: {command}]\n")
            passed, output = run_users_command(run_context, around, command)
            run_context.events.log(f"[Check {'passed' if passed else 'failed'}.]\n")
            results.append(CheckResult(name=name, passed=passed, output=output))
    return results


def check_work(run_context: RunContext) -> None:
    """Check the worktree as the agent left it, then take back what the checks wrote."""
    job, tree = run_context.job, run_context.on_disk
    asked_for = any(name == command for name, command in job.check_commands.items())
    if not (tree and job.check_commands and (job.files_changed or job.fix_attempts or asked_for)):
        return
    job.run.due_tree, run_context.on_disk = tree, None
    run_context.checkpoint()
    job.checks = _run_checks(run_context)
    if job.checks_passed:
        job.passed_trees = [*job.passed_trees[-_KEPT_TREES:], tree]
    restore_due_files(run_context)


def check_commit(context: Context, job: JobRecord, commit: str) -> list[CheckResult]:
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
            run_context.workspace.copy_included()
            if job.setup:
                run_setup(run_context, job.setup)
            elif job.has_worktree and job.worktree.is_dir():
                _copy_ignored(Workspace.of(context, job), trial.worktree)
            return _run_checks(run_context)
        except SidebranchError as error:
            return [CheckResult(name="setup", passed=False, output=error.message)]
        finally:
            _clear(context, job)


def _copy_ignored(workspace: Workspace, destination: Path) -> None:
    """With no setup, the dependencies are whatever the agent installed."""
    for name in workspace.gather().ignored:
        source, copy = workspace.worktree.path / name, destination / name
        is_cache = source.name == "__pycache__"
        inside = copy.parent.resolve().is_relative_to(destination)
        if inside and not is_cache and not copy.exists() and not copy.is_symlink():
            copy.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(["cp", "-RPp", source, copy], check=False, capture_output=True)


def _clear(context: Context, job: JobRecord) -> None:
    trial_id, repository = f"{job.id}-checks", job.repository
    remove_worktree(Worktree(repository, job.worktree_root / _FOLDER / job.id), job.worktree_root)
    drop_traces(context.home, repository, trial_id)


def clear_abandoned_checks(context: Context, repository: Repository) -> None:
    """Remove the worktrees of checks whose process was killed."""
    for entry in list_worktrees(repository):
        lock = context.home.job_lock(f"{entry.path.name}-checks")
        if entry.path.parent.name == _FOLDER and not is_held(lock):
            with suppress(SidebranchError), locked(lock):
                _clear(context, context.store.get(entry.path.name))
