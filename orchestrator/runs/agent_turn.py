"""The turns of a job's agent and of its reviewer: what each is asked, and what is recorded."""

from collections.abc import Callable
from functools import partial
from typing import Any

from orchestrator.agents.catalog import (
    choose_agent,
    known_agent,
    require_installed,
    require_read_guard,
)
from orchestrator.checkouts.admission import NETWORK_BLOCKED, PATH_BLOCKED
from orchestrator.checkouts.closed_paths import ClosedPaths
from orchestrator.checkouts.policy import users_policy
from orchestrator.checkouts.refusals import add_warning
from orchestrator.checkouts.session import Stopped
from orchestrator.errors import NextStep, SidebranchError, readable
from orchestrator.jobs import states
from orchestrator.jobs.commit_message import take_proposal
from orchestrator.jobs.home import write_private
from orchestrator.jobs.records import SUMMARY_CHARS, JobRecord, RunRecord, now, problem
from orchestrator.runs.agent_process import over_daily_budget
from orchestrator.runs.conversation import AgentTurn, TurnResult, take_turn
from orchestrator.runs.critique import VERDICT_SCHEMA, as_verdict, material, read_verdict
from orchestrator.runs.fitting import instruction, parse_answer
from orchestrator.runs.prepare import take_in_edits
from orchestrator.runs.prompts import (
    attachments_note,
    full_prompt,
    orientation,
    outer_instructions,
    question_in,
)
from orchestrator.runs.run_context import RunContext
from orchestrator.runs.settle import restore_due_files
from orchestrator.wording import name_some
from sandbox.worktree.fingerprint import fingerprint

_RUN_WARNINGS = ("TOOL_DENIED", "NO_OUTPUT")


def run_agent(context: RunContext) -> bool:
    """Give the agent its turn, record it, and return whether another agent should be tried."""
    job = context.job
    agent = known_agent(context.settings, job.run.agent)
    require_installed(agent)
    job.forget(*_RUN_WARNINGS)
    before = {} if job.confined else fingerprint(job.repository, job.source)

    turn = AgentTurn(
        agent,
        job.run,
        job.access,
        partial(full_prompt, context, agent),
        subfolder=job.subfolder,
        reasoning_effort=job.reasoning_effort,
        continues=_conversation(job) if agent.can_resume else None,
        read_answer=_answer_reader(job),
    )
    report, stop, _ = result = take_turn(context, turn)

    _record(context, result)
    _explain_refusals(context)
    if before:
        _warn_of_checkout_changes(job, before)
    return bool(not stop and report.failure and report.failure.try_another)


def _conversation(job: JobRecord) -> RunRecord | None:
    """Return the latest run whose conversation the current one continues."""
    for later, run in zip(job.runs[::-1], job.runs[-2::-1], strict=False):
        if later.kind == "fallback":
            break
        if run.conversation_id:
            return run
    return None


def _answer_reader(job: JobRecord) -> Callable[[str], Any] | None:
    if job.reviews:
        return partial(read_verdict, job, job.reviews.base)
    return None if job.answer_schema is None else partial(parse_answer, job.answer_schema)


def _record(context: RunContext, result: TurnResult) -> None:
    job, run = context.job, context.job.run
    report, stop, run.answer = result
    run.cli_error = report.cli_error
    run.model = run.chosen_model or report.model or run.model
    summary = (report.summary or "").strip()
    if job.access != "read" and job.answer_schema is None:
        summary, run.proposed_message = take_proposal(summary)
    if summary:
        write_private(context.files.summary(len(job.runs) - 1), summary)
        run.summary = summary[:SUMMARY_CHARS].encode(errors="replace").decode()
        run.summary_chars = len(summary)
    if job.reviews and run.answer:
        run.verdict = as_verdict(run.answer, run.agent, job.reviews.head)
    if stop:
        states.end_run(run, stop.status, stop.error)
    elif report.failure:
        states.end_run(run, "failed", problem(report.failure.code, report.failure.message))
        run.met_limit, run.resets_at = report.failure.is_limit, report.failure.resets_at
    else:
        states.end_run(run, "completed")
        if job.may_ask and (question := question_in(summary)):
            run.question = question[:SUMMARY_CHARS].encode(errors="replace").decode()
    if report.denied:
        message = (
            f"{run.agent} was denied {name_some(each[:200] for each in report.denied)}, so its work"
            f' may be unfinished. Its access was "{job.access}".'
        )
        job.warn(problem("TOOL_DENIED", message))


def _warn_of_checkout_changes(job: JobRecord, before: dict[str, str]) -> None:
    after = fingerprint(job.repository, job.source)
    if changed := [name for name, value in after.items() if before.get(name) != value]:
        message = (
            f"Changed while the job ran unconfined: {', '.join(changed)}."
            " If that was not you, look at `git status` there."
        )
        job.warn(problem("CHECKOUT_CHANGED", message))


def _explain_refusals(context: RunContext) -> None:
    """Add to a failed run's error the paths and hosts that confinement closed to it."""
    job, error = context.job, context.job.run.error
    if not (job.confined and error and error.code in ("AGENT_FAILED", "AUTH_FAILED")):
        return
    closed = ClosedPaths(context.in_worktree(), users_policy(context.settings))
    logins = closed.logins(error.message, suspects_keyring=error.code == "AUTH_FAILED")
    add_warning(job, PATH_BLOCKED, logins)
    causes = [each.message for each in job.warnings if each.code in (PATH_BLOCKED, NETWORK_BLOCKED)]
    job.run.error = error.model_copy(update={"message": "\n".join([error.message, *causes])})


def ask_reviewer(context: RunContext) -> None:
    """Get a verdict, unless the content has one whose findings its author has not just answered."""
    job = context.job
    job.forget("REVIEW_FAILED")
    if not (job.reviewer and job.files_changed) or (job.verdict and not job.run.is_for_findings):
        return
    try:
        _review(context, job.reviewer)
    except SidebranchError as error:
        if job.run.due_tree:  # the worktree is in doubt, which is no matter for a warning
            raise
        cause = f"{job.reviewer} gave no verdict. {error.cause}"
        job.warn(problem("REVIEW_FAILED", cause, NextStep("Ask again with {reviews}.")))


def _review(context: RunContext, reviewer: str) -> None:
    job = context.job
    agent, model = choose_agent(context.settings, reviewer)
    require_installed(agent)
    require_read_guard(agent, "read", job.confined)
    if job.is_out_of_money or over_daily_budget(context, agent.name):
        raise SidebranchError("BUDGET_EXCEEDED", "Nothing was left of the budget.")
    gathered = take_in_edits(context, context.workspace).gathered
    if gathered is None:
        raise SidebranchError("GIT_FAILED", "The job's worktree is gone.")
    context.events.raise_if_stopped()
    parts = (
        orientation(job, "read"),
        readable(outer_instructions(job, agent)),
        attachments_note(context),
        material(context.files, job),
        instruction(VERDICT_SCHEMA),
    )
    prompt = "\n\n".join(filter(None, parts))
    run = RunRecord(
        kind="first", agent=agent.name, chosen_model=model, timeout_seconds=job.run.timeout_seconds
    )
    states.begin_run(run)
    # Whatever it does to the branch or the files is taken back.
    job.review_runs, job.run.due_tree, context.seen = [*job.review_runs, run], gathered.tree, None
    context.checkpoint()
    context.events.log(f"\n[Review by {agent.name}]\n")
    read_answer = partial(read_verdict, job, job.lineage.base)
    turn = AgentTurn(agent, run, "read", lambda _: prompt, read_answer=read_answer)
    try:
        report, stop, answer = take_turn(context, turn)
    finally:
        run.finished_at, run.stderr_tail = now(), ""
        restore_due_files(context)
    states.end_run(run, "completed" if answer else stop.status if stop else "failed")
    if answer:
        run.verdict = as_verdict(answer, agent.name, job.lineage.head)
        context.events.log(f"[Verdict: {run.verdict.decision}]\n")
    elif stop and stop.status == "timeout":
        message = f"It reached the time limit of {run.timeout_seconds:g} s."
        raise SidebranchError("TIMEOUT", message)
    elif stop:
        raise Stopped(stop)
    elif report.failure:  # its last line is a next step for a job of its own
        cause = report.failure.message
        raise SidebranchError(report.failure.code, cause.rpartition("\n")[0] or cause)
