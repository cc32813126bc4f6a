"""Running a job until it settles: its run, and the fixes and fallbacks that follow from it."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import SidebranchError, named_failures
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.home import write_private
from orchestrator.jobs.models import RunKind
from orchestrator.jobs.records import RunRecord, now, problem
from orchestrator.running.agent_run import over_daily_budget, run_agent
from orchestrator.running.bench import Bench, Stop, Stopped
from orchestrator.running.checks import check_work, revert_checks
from orchestrator.running.commands import keep_work_elsewhere
from orchestrator.running.prepare import prepare, show_files
from orchestrator.running.prompts import fix_request, task_of
from orchestrator.running.roster import choose_agent
from orchestrator.running.settle import commit_work, move_branch, take_back_preparation
from sandbox.lineage import with_overlay
from sandbox.worktree import RemovalRefused


def execute(bench: Bench) -> None:
    """Whatever happens, the last run ends with a status, and its work is on the branch."""
    job = bench.job
    fixes_left = job.fix_attempts
    with recording_failure(bench):
        while True:
            if _run(bench):
                continue
            if job.run.status != "completed":
                break
            check_work(bench)
            if job.checks_passed is not False or not fixes_left or _is_out_of_money(bench):
                break
            fixes_left -= 1
            is_shell = job.run.agent == "shell"  # it can only run its command again
            task = task_of(bench, len(job.runs) - 1) if is_shell else fix_request(job)
            _add_run(bench, "fix", job.run.agent, job.run.chosen_model, task)
    save_what_is_left(bench)


def _run(bench: Bench) -> bool:
    """Returns whether a fallback run has been added."""
    job, run = bench.job, bench.job.run
    run.status, run.started_at = "running", now()
    bench.raise_if_stopped()
    if stop := over_daily_budget(bench):
        raise Stopped(stop)
    run.start_commit = prepare(bench)
    before, job.checks, bench.on_disk = job.lineage, [], None
    bench.checkpoint()
    if len(job.runs) > 1:
        bench.events.log(f"\n[Run {len(job.runs)}: {run.kind.replace('_', '-')}, {run.agent}]\n")
    try_another = run_agent(bench)
    commit_work(bench)
    if not (try_another and job.fallback) or _is_out_of_money(bench):
        return False

    agent, model = choose_agent(bench.settings, job.fallback.pop(0))
    _add_run(bench, "fallback", agent.name, model, task_of(bench, len(job.runs) - 1))
    job.run.conflicts, job.lineage = run.conflicts, before
    if job.has_worktree:
        show_files(bench, with_overlay(job.repository, before))
    move_branch(bench)
    return True


def _is_out_of_money(bench: Bench) -> bool:
    job = bench.job
    return bool(job.max_cost_usd and (job.cost_usd or 0) >= job.max_cost_usd)


def _add_run(bench: Bench, kind: RunKind, agent: str, model: str | None, task: str) -> None:
    job, last = bench.job, bench.job.run
    last.finished_at = now()
    write_private(bench.files.prompt(len(job.runs)), task)
    bench.checkpoint()
    job.runs.append(
        RunRecord(
            kind=kind,
            agent=agent,
            model=model,
            chosen_model=model,
            timeout_seconds=last.timeout_seconds,
            review_before=last.review_before,
        )
    )


def save_what_is_left(bench: Bench) -> None:
    """Finish the step that a stop, a failure or a crash cut short."""
    job, run = bench.job, bench.job.run
    with recording_failure(bench):
        if run.makes_worktree:
            take_back_preparation(bench)
        elif run.start_commit and not run.head_commit:
            commit_work(bench)
        elif run.unchecked_tree:
            revert_checks(bench)
        elif run.head_commit and job.seen_tip:
            _finish_moving_branch(bench)


def _finish_moving_branch(bench: Bench) -> None:
    job, workspace = bench.job, bench.workspace
    job.has_worktree = workspace.worktree.exists
    if job.has_worktree:
        keep_work_elsewhere(bench)
    tip = workspace.gather().head if job.has_worktree else workspace.branch_tip()
    if tip in (None, job.seen_tip, job.lineage.head):  # else a person has gone on from there
        move_branch(bench)
    count_changes(job)


@contextmanager
def recording_failure(bench: Bench) -> Iterator[None]:
    """Make a failure the run's outcome. After an earlier one, it is a warning."""
    try:
        with named_failures():
            yield
    except Stopped as stopped:
        stop = stopped.stop
    except SidebranchError as error:
        stop = Stop("failed", problem(error.code, error.message))
    except RemovalRefused as error:
        stop = Stop("failed", problem("GIT_FAILED", str(error)))
    else:
        return
    run = bench.job.run
    if run.status in ("queued", "running", "completed"):
        run.status, run.error = stop.status, stop.error
    elif stop.error and stop.error != run.error:
        bench.job.warn(stop.error)
