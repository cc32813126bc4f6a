"""A follow-up for a job that may still be running."""

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import limits
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.runs.inbox import Delivery, Inbox, Message
from orchestrator.tasks import queue

_WAIT = NextStep("Wait for it with {wait}, or stop it with {kill}, then follow up.")


def post(
    context: Context, job: JobRecord, message: Message, delivery: Delivery, update: bool
) -> bool:
    """Hold the job's lock. False if it is about to settle, and will take a follow-up then."""
    inbox = Inbox(context.home.job_files(job.id))
    if job.runner == "cluster":
        cause = f'if_running="{delivery}" does not work on the cluster, where job {job.id} runs.'
        raise SidebranchError("INVALID_ARGUMENT", cause, _WAIT)
    if update:
        cause = f"update needs a settled job, and job {job.id} is {job.status}."
        raise SidebranchError("JOB_RUNNING", cause, _WAIT)
    agents = [job.run.agent, *(each.partition(":")[0] for each in job.fallback)]
    limits.check_access(context, job.access, runs_callers_commands="shell" in agents)
    if len(inbox.waiting(job)) >= limits.MOST_LISTED:
        cause = f"The limit is {limits.MOST_LISTED} messages that wait for one job."
        raise SidebranchError("LIMIT_EXCEEDED", cause, _WAIT)
    if job.stop_signal or not inbox.post(message, delivery):
        return False
    queue.ring(context.home, job.id)
    return True
