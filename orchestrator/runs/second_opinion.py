"""Having a job's `reviewer` look at its work, in its own worktree. It advises, and never blocks."""

from functools import partial

from orchestrator.agents.catalog import choose_agent, require_installed, require_read_guard
from orchestrator.checkouts.session import Stopped
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import states
from orchestrator.jobs.records import RunRecord, now, problem
from orchestrator.runs.budget import over_daily_budget
from orchestrator.runs.conversation import Assignment, converse
from orchestrator.runs.critique import (
    VERDICT_SCHEMA,
    as_verdict,
    material,
    read_verdict,
)
from orchestrator.runs.fitting import instruction
from orchestrator.runs.prepare import take_in_edits
from orchestrator.runs.prompts import attachments_note, orientation
from orchestrator.runs.rewrite import restore_due_files
from orchestrator.runs.run_context import RunContext


def ask_reviewer(context: RunContext) -> None:
    """Content that has a verdict is reviewed again only if its author has answered the findings."""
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
    assignment = Assignment(agent, run, "read", lambda _: prompt, read_answer=read_answer)
    try:
        report, stop, answer = converse(context, assignment)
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
