"""Running a job until it settles: its run, and the fixes and fallbacks that follow from it."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.agents.catalog import choose_agent
from orchestrator.errors import SidebranchError, named_failures
from orchestrator.execution.agent_turn import over_daily_budget, run_agent
from orchestrator.execution.checks import check_work
from orchestrator.execution.prepare import prepare
from orchestrator.execution.prompts import fix_request, task_of
from orchestrator.execution.rewrite import restore_due_files, show_files
from orchestrator.execution.run_context import RunContext, Stop, Stopped
from orchestrator.execution.settle import commit_work, move_branch, take_back_preparation
from orchestrator.execution.surroundings import keep_work_elsewhere
from orchestrator.jobs import states
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.home import write_private
from orchestrator.jobs.models import RunKind
from orchestrator.jobs.records import RunRecord, now, problem
from sandbox.overlay.lineage import with_overlay
from sandbox.worktree.delete import RemovalRefused


def execute(context: RunContext) -> None:
    """Whatever happens, the last run ends with a status, and its work is on the branch."""
    job = context.job
    fixes_left = job.fix_attempts
    with recording_failure(context):
        while True:
            if _run(context):
                continue
            if job.run.status != "completed":
                break
            check_work(context)
            if job.checks_passed is not False or not fixes_left or _is_out_of_money(context):
                break
            fixes_left -= 1
            is_shell = job.run.agent == "shell"  # it can only run its command again
            task = task_of(context, len(job.runs) - 1) if is_shell else fix_request(job)
            _add_run(context, "fix", job.run.agent, job.run.chosen_model, task)
    save_what_is_left(context)


def _run(context: RunContext) -> bool:
    """Returns whether a fallback run has been added."""
    job, run = context.job, context.job.run
    states.begin_run(run)
    context.raise_if_stopped()
    if stop := over_daily_budget(context):
        raise Stopped(stop)
    run.start_commit = prepare(context)
    before, job.checks, context.on_disk = job.lineage, [], None
    context.checkpoint()
    if len(job.runs) > 1:
        context.events.log(f"\n[Run {len(job.runs)}: {run.kind.replace('_', '-')}, {run.agent}]\n")
    try_another = run_agent(context)
    commit_work(context)
    if not (try_another and job.fallback) or _is_out_of_money(context):
        return False

    agent, model = choose_agent(context.settings, job.fallback.pop(0))
    _add_run(context, "fallback", agent.name, model, task_of(context, len(job.runs) - 1))
    job.run.conflicts, job.lineage = run.conflicts, before
    if job.has_worktree:
        show_files(context, with_overlay(job.repository, before))
    move_branch(context)
    job.run.due_tree = None
    return True


def _is_out_of_money(context: RunContext) -> bool:
    job = context.job
    return bool(job.max_cost_usd and (job.cost_usd or 0) >= job.max_cost_usd)


def _add_run(context: RunContext, kind: RunKind, agent: str, model: str | None, task: str) -> None:
    job, last = context.job, context.job.run
    last.finished_at = now()
    write_private(context.files.prompt(len(job.runs)), task)
    context.checkpoint()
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


def save_what_is_left(context: RunContext) -> None:
    """Finish the step that a stop, a failure or a crash cut short."""
    job, run = context.job, context.job.run
    with recording_failure(context):
        if run.makes_worktree:
            take_back_preparation(context)
        elif run.start_commit and not run.head_commit:
            commit_work(context)
        elif run.due_tree:
            restore_due_files(context)
            count_changes(job)
        elif run.head_commit and job.seen_tip:
            _finish_moving_branch(context)


def _finish_moving_branch(context: RunContext) -> None:
    job, workspace = context.job, context.workspace
    job.has_worktree = workspace.worktree.exists
    if job.has_worktree:
        keep_work_elsewhere(context)
    tip = workspace.gather().head if job.has_worktree else workspace.branch_tip()
    if tip in (None, job.seen_tip, job.lineage.head):  # else a person has gone on from there
        move_branch(context)
    count_changes(job)


@contextmanager
def recording_failure(context: RunContext) -> Iterator[None]:
    """Make a failure the run's outcome. After an earlier one, it is a warning."""
    try:
        with named_failures():
            yield
    except Stopped as stopped:
        stop = stopped.stop
    except SidebranchError as error:
        stop = Stop("failed", problem(error.code, error.cause, error.step))
    except RemovalRefused as error:
        stop = Stop("failed", problem("GIT_FAILED", str(error)))
    else:
        return
    run = context.job.run
    if run.status in ("queued", "running", "completed"):
        states.end_run(run, stop.status, stop.error)
    elif stop.error and stop.error != run.error:
        context.job.warn(stop.error)
