"""Running a job until it settles: its run, its checks, and any fixes, fallbacks and messages."""

import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from orchestrator.agents.catalog import choose_agent
from orchestrator.checkouts.session import Stop, Stopped
from orchestrator.checks.evidence import FurtherRuns, gather_evidence
from orchestrator.checks.fixes import commit_fix, most_rounds
from orchestrator.checks.run import run_checks, run_formatter
from orchestrator.errors import SidebranchError, internal_error, with_error_codes
from orchestrator.jobs import states
from orchestrator.jobs.check_runs import own_commit
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.home import write_private
from orchestrator.jobs.models import RunKind
from orchestrator.jobs.records import JobRecord, RunRecord, now, problem
from orchestrator.jobs.workspace import pin_and_warn, tip_of
from orchestrator.runs.agent_process import over_daily_budget
from orchestrator.runs.agent_turn import ask_reviewer, run_agent
from orchestrator.runs.critique import findings_request
from orchestrator.runs.inbox import Inbox
from orchestrator.runs.prepare import prepare, take_in_edits
from orchestrator.runs.prompts import fix_request, task_of
from orchestrator.runs.run_context import RunContext
from orchestrator.runs.settle import (
    commit_work,
    move_branch,
    restore_due_files,
    take_back_preparation,
)
from sandbox.overlay.lineage import with_overlay
from sandbox.worktree.delete import RemovalRefused


def execute(context: RunContext) -> None:
    """Run the job. Whatever happens, its last run gets a status, and its work is on the branch."""
    goes_on = True
    while goes_on:
        with recording_failure(context):
            _run_and_fix(context)
        save_what_is_left(context)
        goes_on = _take_next_message(context)


def _run_and_fix(context: RunContext) -> None:
    job = context.job

    def is_over() -> bool:  # with a message waiting, the work is not yet as it will stay
        return job.run.status != "completed" or bool(Inbox(context.files).waiting(job))

    while True:
        if _run(context):
            continue
        if is_over():
            return
        check_work(context)
        if job.run.question:  # another turn would only have to guess
            return
        if job.checks_passed is False:
            request = fix_request(job, job.checks)
        elif is_over():
            return
        else:
            ask_reviewer(context)
            verdict = job.verdict if job.reviewer else None
            if not (verdict and verdict.decision == "request_changes" and verdict.findings):
                return
            request = findings_request(verdict)
        if job.fixes_left <= 0 or is_over():
            return
        is_shell = job.run.agent == "shell"  # it can only run its command again
        task = task_of(context, len(job.runs) - 1) if is_shell else request
        _add_run(context, "fix", job.run.agent, job.run.chosen_model, task)
        job.run.is_for_findings = job.checks_passed is not False


def _take_next_message(context: RunContext) -> bool:
    """Add a run for the first message that waits, or else close the inbox."""
    job, run, inbox = context.job, context.job.run, Inbox(context.files)
    # After a kill, or a fault that another turn would meet too, it waits for a follow-up.
    can_go_on = (
        run.status in ("completed", "failed", "timeout")
        and run.head_commit
        and not (run.due_tree or job.is_out_of_money or over_daily_budget(context, run.agent))
        and not context.events.stop()
    )
    if not can_go_on or inbox.close(unless_waiting_for=job):
        return False
    name = inbox.waiting(job)[0]
    message = inbox.read(name)
    _add_run(context, "follow_up", run.agent, run.chosen_model, message.text)
    job.run.is_from_inbox, job.messages_taken = True, [*job.messages_taken, name]
    job.run.timeout_seconds = message.timeout_seconds or run.timeout_seconds
    return True


def _run(context: RunContext) -> bool:
    """Carry out the current run, and return whether a fallback run was added."""
    job, run = context.job, context.job.run
    states.begin_run(run)
    context.events.raise_if_stopped()
    if stop := over_daily_budget(context, run.agent):
        raise Stopped(stop)
    run.start_commit = prepare(context)
    before, job.checks, context.seen = job.lineage, [], None
    context.checkpoint()
    if len(job.runs) > 1:
        context.events.log(f"\n[Run {len(job.runs)}: {run.kind.replace('_', '-')}, {run.agent}]\n")
    if run.only_updates and not run.conflicts and not Inbox(context.files).waiting(job):
        try_another = False
        _keep_last_report(context)
        _keep_last_outcome(job)
    else:
        try_another = run_agent(context)
        if run.only_updates and run.status == "completed" and not (run.messages or run.question):
            _keep_last_outcome(job)
    commit_work(context)
    if not (try_another and job.fallback) or job.is_out_of_money:
        return False

    agent, model = choose_agent(context.settings, job.fallback.pop(0))
    _add_run(context, "fallback", agent.name, model, task_of(context, len(job.runs) - 1))
    _go_on_with(job.run, run)
    job.lineage = before
    if run.head_commit and run.head_commit != before.head:
        pin_and_warn(job, {f"what {run.agent} had done": run.head_commit})
    move_branch(context, files=with_overlay(job.repository, before))
    return True


def _turn_before_update(job: JobRecord) -> int:
    """Return the index of the last turn that began, apart from earlier tries at this update."""
    return max(
        number
        for number, (run, later) in enumerate(pairwise(job.runs))
        if run.start_commit
        and not (run.only_updates and (later.is_retry or later.kind == "fallback"))
    )


def _keep_last_outcome(job: JobRecord) -> None:
    """Carry the status and question over an update with no prompt, which settles neither."""
    last = job.runs[_turn_before_update(job)]
    job.run.question = last.question
    states.end_run(job.run, last.status, last.error)


def _keep_last_report(context: RunContext) -> None:
    job, files = context.job, context.files
    run, last = job.run, job.runs[number := _turn_before_update(job)]
    if last.summary:
        shutil.copy(files.summary(number), files.summary(len(job.runs) - 1))
    run.summary, run.summary_chars, run.answer = last.summary, last.summary_chars, last.answer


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


def _go_on_with(run: RunRecord, last: RunRecord) -> None:
    """Give another try at a run's task what that run was for."""
    run.conflicts, run.is_for_findings = last.conflicts, last.is_for_findings
    run.only_updates = last.only_updates and not last.messages


def add_retry(context: RunContext) -> None:
    """Add a run that goes on with the task of the last one, in its conversation."""
    job, last = context.job, context.job.run
    kind: RunKind = "fix" if last.kind == "fix" else "follow_up"
    _add_run(context, kind, last.agent, last.chosen_model, task_of(context, len(job.runs) - 1))
    job.run.is_retry = True
    _go_on_with(job.run, last)
    Inbox(context.files).open()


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
    job = context.job
    job.has_worktree = context.workspace.worktree.exists
    if job.has_worktree:
        context.workspace.import_private_git(job)
    found = context.workspace.look()
    tip = found.gathered.head if found.gathered else found.tip
    if tip in (None, job.seen_tip, tip_of(job)):  # else a person has gone on from there
        context.seen = found
        move_branch(context)
        if job.has_worktree:
            context.seen = None  # its files are no longer known to be the job's
    count_changes(job)


@contextmanager
def recording_failure(context: RunContext) -> Iterator[None]:
    """Make a failure the run's outcome. After an earlier one, it is a warning."""
    try:
        with with_error_codes():
            yield
    except Stopped as stopped:
        stop = stopped.stop
    except SidebranchError as error:
        stop = Stop("failed", problem(error.code, error.cause, error.step))
    except RemovalRefused as error:
        stop = Stop("failed", problem("GIT_FAILED", str(error)))
    except Exception as error:  # or one job's fault would stop every later command
        context.events.log(traceback.format_exc())
        stop = Stop("failed", problem("INTERNAL_ERROR", internal_error(error).message))
    else:
        return
    run = context.job.run
    if run.status in ("queued", "running", "completed"):
        states.end_run(run, stop.status, stop.error)
    elif stop.error and stop.error != run.error:
        context.job.warn(stop.error)


def check_work(context: RunContext) -> None:
    """Check the job's present files. What a check fixes is committed, and they run again."""
    job = context.job
    context.events.take_present_commands(job)
    if job.format and job.files_changed and job.access != "read":
        commit = own_commit(job)
        if fixed := run_formatter(context.session, job, commit, job.format):
            _commit(context, commit, fixed)
    is_due = job.check_commands and (job.files_changed or job.fix_attempts or job.given_checks)
    for rounds_left in reversed(range(most_rounds(job.check_commands) if is_due else 0)):
        run = run_checks(
            context.session, job, own_commit(job), job.check_commands, [job], stored=context.events
        )
        job.checks, job.checks_key = run.results, run.key
        context.events.save_checks(job, run.key, run.results)
        if not (run.fixed and rounds_left and _commit(context, run.commit, run.fixed)):
            break
    gather_evidence(FurtherRuns(context.session, job, context.events))


def _commit(context: RunContext, checked: str, fixed: str) -> bool:
    job, workspace = context.job, context.workspace
    seen = take_in_edits(context, workspace)
    if not (found := commit_fix(job, workspace, seen, checked, fixed)):
        return False
    context.seen, job.run.head_commit, job.checks = found, job.lineage.head, []
    context.checkpoint()
    return True
