"""Telling the outside what became of a job: the log, the ask tools' files, notifications."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.reports.ask_files import export_files
from orchestrator.reports.log import log_job
from orchestrator.reports.notify import notify, tell_listeners
from sandbox.system.locks import locked


@contextmanager
def _harmless(job: JobRecord) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logging.getLogger(__name__).warning("Job %s was not fully reported: %s", job.id, error)


def announce(context: Context, job: JobRecord) -> None:
    """Report that a job is queued, runs or has settled. No fault in that reaches the job.

    Each state is reported once, by whoever gets here first. So a front end calls this too before it
    answers, and its client never finds the files or the log behind the answer.
    """
    folder = context.home.job_files(job.id).root
    marker = folder / f"reported-{len(job.runs) - 1}-{'settled' if job.settled else job.status}"
    if not folder.is_dir():
        return  # purged
    with _harmless(job), locked(folder):
        if marker.exists():
            return
        for report in (export_files, log_job, notify, tell_listeners):
            with _harmless(job):
                report(context, job)
        marker.touch(0o600)
