"""Telling the outside what became of a job: the log, the ask tools' files, notifications."""

import logging

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.reports.ask_files import export_files
from orchestrator.reports.log import log_job
from orchestrator.reports.notify import notify


def announce(context: Context, job: JobRecord) -> None:
    """Report that a job is queued, runs or has settled. No fault in that may reach the job."""
    for report in (export_files, log_job, notify):
        try:
            report(context, job)
        except Exception as error:
            logging.getLogger(__name__).warning("Job %s was not fully reported: %s", job.id, error)
