"""Runs before every verb, so it costs two queries unless something died."""

from orchestrator.jobs.context import Context
from orchestrator.running.recovery import recover_jobs


def recover(context: Context) -> None:
    recover_jobs(context)
