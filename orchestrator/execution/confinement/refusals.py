"""Naming the closed path or host on which a command failed."""

from orchestrator.execution.run_context import RunContext


def explain_agents_refusals(context: RunContext) -> None:
    """Called after each turn, once its outcome is in `context.job.run`."""
