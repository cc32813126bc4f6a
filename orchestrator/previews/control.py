"""Starting and stopping a preview, and what is known of it."""

from typing import Literal

from orchestrator.errors import SidebranchError
from orchestrator.jobs.check_runs import own_commit
from orchestrator.jobs.commands import CONFIG_NAME
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import write_private
from orchestrator.jobs.models import Model
from orchestrator.jobs.own_change import UNDECIDED
from orchestrator.jobs.records import JobRecord
from orchestrator.review.inspection import read_work
from orchestrator.tasks.stop import call_off
from orchestrator.tasks.task import end_if_dead, error_from_json, get_task, latest_task, start_task
from sandbox.overlay.lineage import with_overlay

IDLE_SECONDS = 30 * 60


class Preview(Model):
    """A job's app on the files of `tree`. Once it has ended or failed, `ending` says why."""

    job_id: str
    phase: Literal["starting", "running", "ended", "failed"]
    command: str
    tree: str
    url: str | None = None
    ending: str | None = None

    @property
    def is_alive(self) -> bool:
        return self.phase in ("starting", "running")


def read_preview(context: Context, job_id: str) -> Preview | None:
    """Return the job's latest preview, if it has had one in the last day."""
    if task := latest_task(context.store, "preview", job_id):
        end_if_dead(context, task.id)
        task = get_task(context.store, task.id)
    if not task:
        return None
    preview = Preview(**task.result or task.request["preview"])
    if preview.is_alive and not task.is_live:
        preview.phase, preview.url = "failed", None
        preview.ending = error_from_json(task.error).message
    return preview


def start_preview(context: Context, job_id: str, idle_seconds: float = IDLE_SECONDS) -> Preview:
    """Start a preview in place of any other, unless one already shows these files."""
    job = read_work(context, job_id).job
    command = _command(job)
    [tree] = job.repository.trees(with_overlay(job.repository, job.lineage))
    last = read_preview(context, job.id)
    if last and last.is_alive and (last.command, last.tree) == (command, tree):
        return last
    stop_preview(context, job.id)
    preview = Preview(job_id=job.id, phase="starting", command=command, tree=tree)
    write_private(context.home.job_files(job.id).preview_output, "")
    request = {"preview": dict(preview), "commit": own_commit(job), "idle_seconds": idle_seconds}
    start_task(context, "preview", job.id, [job.id], request)
    return preview


def _command(job: JobRecord) -> str:
    job.require_settled()
    if job.review not in UNDECIDED:
        message = (
            f"Job {job.label} is {job.review}. Only one that waits for a decision has a preview."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.preview:
        return job.preview
    for warning in job.warnings:
        if warning.code == "CONFIG_NOT_TRUSTED":
            raise SidebranchError(warning.code, warning.message)
    raise SidebranchError(
        "INVALID_CONFIG",
        f"Job {job.label} has no command to run its app. Put one in your checkout's {CONFIG_NAME},"
        ' such as preview = "npm run dev -- --port $SIDEBRANCH_PORT", and run `sidebranch trust`.',
    )


def stop_preview(context: Context, job_id: str) -> bool:
    """Stop the job's preview, and return whether one ran."""
    return call_off(context, job_id, "preview")
