"""Stopping a job that has spent what it may."""

from orchestrator.checkouts.session import Stop
from orchestrator.errors import NextStep
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.runs.run_context import RunContext


def over_own_budget(job: JobRecord) -> Stop | None:
    if job.budget_left is None or job.budget_left >= 0:
        return None
    cause = f"The job cost ${job.cost_usd:.4f}, over its max_cost_usd of {job.max_cost_usd:g}."
    step = "Its work is kept: review it, and merge with {allow_incomplete} if it is done."
    return Stop("failed", problem("BUDGET_EXCEEDED", cause, NextStep(step)))


def over_daily_budget(context: RunContext, agent: str) -> Stop | None:
    left = context.events.daily_budget_left()
    if left is None or left > 0 or agent == "shell":
        return None
    message = (
        "Today's jobs have spent daily_budget_usd. Any work so far is kept: raise the budget in the"
        " user's config or wait until tomorrow,"
    )
    return Stop(
        "failed", problem("BUDGET_EXCEEDED", message, NextStep("then go on with {follow_up}."))
    )
