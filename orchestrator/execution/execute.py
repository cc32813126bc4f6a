"""Running a job until it settles: its run, and the fixes and fallbacks that follow from it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.agents.catalog import choose_agent
from orchestrator.errors import SidebranchError, named_failures, unforeseen
from orchestrator.execution.agent_turn import over_daily_budget, run_agent
from orchestrator.execution.checks import check_work
from orchestrator.execution.prepare import prepare
from orchestrator.execution.prompts import fix_request, task_of
from orchestrator.execution.rewrite import move_branch, restore_due_files
from orchestrator.execution.run_context import RunContext, Stop, Stopped
from orchestrator.execution.settle import commit_work, take_back_preparation
from orchestrator.jobs import states
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.home import write_private
from orchestrator.jobs.models import RunKind
from orchestrator.jobs.records import RunRecord, now, problem
from orchestrator.jobs.workspace import keep_and_name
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
    before, job.checks, context.seen = job.lineage, [], None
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
    if run.head_commit and run.head_commit != before.head:
        keep_and_name(job, {f"what {run.agent} had done": run.head_commit})
    move_branch(context, files=with_overlay(job.repository, before))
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
        context.workspace.put_back()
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
    job = context.job
    job.has_worktree = context.workspace.worktree.exists
    if job.has_worktree:
        context.workspace.import_private_git(job)
    found = context.workspace.look()
    tip = found.gathered.head if found.gathered else found.tip
    if tip in (None, job.seen_tip, job.lineage.head):  # else a person has gone on from there
        context.seen = found
        move_branch(context)
        if job.has_worktree:
            context.seen = None  # its files are no longer known to be the job's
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
    except Exception as error:  # or one job's fault would stop every later command
        context.events.log(traceback.format_exc())
        stop = Stop("failed", problem("INTERNAL_ERROR", unforeseen(error).message))
    else:
        return
    run = context.job.run
    if run.status in ("queued", "running", "completed"):
        states.end_run(run, stop.status, stop.error)
    elif stop.error and stop.error != run.error:
        context.job.warn(stop.error)
