"""Reporting a job's progress: the log, the ask tools' files, and notifications."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.reports.ask_files import export_files
from orchestrator.reports.log import log_job
from orchestrator.reports.notify import notify, notify_listeners
from sandbox.system.locks import locked


@contextmanager
def _logging_failure(job: JobRecord) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        logging.getLogger(__name__).warning("Job %s was not fully reported: %s", job.id, error)


def announce(context: Context, job: JobRecord) -> None:
    """Report that a job is queued, running or settled. A failure to report never fails the job.

    Each state is reported once, by the first process to get here. A front end calls this before it
    answers, so that its client never finds the files or the log out of date.
    """
    folder = context.home.job_files(job.id).root
    marker = folder / f"reported-{len(job.runs) - 1}-{'settled' if job.settled else job.status}"
    if not folder.is_dir():
        return  # purged
    # Its landing reports it.
    if job.settled and job.auto_merge and job.id in context.store.unsettled_ids():
        return
    with _logging_failure(job), locked(folder):
        if marker.exists():
            return
        for report in (export_files, log_job, notify, notify_listeners):
            with _logging_failure(job):
                report(context, job)
        marker.touch(0o600)
