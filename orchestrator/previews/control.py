"""Starting and stopping a preview."""

import json
import time

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import write_private
from orchestrator.jobs.own_change import UNDECIDED
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.trust import CONFIG_NAME
from orchestrator.previews.files import Preview, PreviewFiles
from orchestrator.review.inspection import look_at
from sandbox.overlay.lineage import with_overlay
from sandbox.system.locks import acquire, is_held, locked
from sandbox.system.process import spawn_detached

IDLE_SECONDS = 30 * 60
_PATIENCE_SECONDS = 50


def start_preview(context: Context, job_id: str, idle_seconds: float = IDLE_SECONDS) -> Preview:
    """Returns at once. One that already shows these files goes on; any other is replaced."""
    job = look_at(context, job_id).job
    command, commit = _command(job), with_overlay(job.repository, job.lineage)
    [tree] = job.repository.trees(commit)
    files = PreviewFiles.of(context.home, job.id)
    with locked(context.home.folder("data", job.id, files.root.name)):
        last = files.read()
        if last and last.is_alive and (last.command, last.tree) == (command, tree):
            return last
        _stop(files)
        preview = Preview(job_id=job.id, phase="starting", command=command, tree=tree)
        order = {"job": job.model_dump(), "commit": commit, "idle_seconds": idle_seconds}
        with open(acquire(files.lock), "rb") as lock:
            files.stop.unlink(missing_ok=True)
            write_private(files.output, "")
            files.write(preview)
            spawn_detached(
                "orchestrator.previews.process",
                str(context.home.root),
                pass_fds=[lock.fileno()],
                stdin=json.dumps(order, default=str).encode(),
            )
    return preview


def _command(job: JobRecord) -> str:
    job.require_settled()
    if job.review not in UNDECIDED:
        message = f"Job {job.id} is {job.review}. Only one that waits for a decision has a preview."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.preview:
        return job.preview
    for warning in job.warnings:
        if warning.code == "CONFIG_NOT_TRUSTED":
            raise SidebranchError(warning.code, warning.message)
    raise SidebranchError(
        "INVALID_CONFIG",
        f"Job {job.id} has no command to start its app. Put one in your checkout's {CONFIG_NAME},"
        ' such as preview = "npm run dev -- --port $SIDEBRANCH_PORT", and run `sidebranch trust`.',
    )


def stop_preview(context: Context, job_id: str) -> bool:
    """Returns, once it has ended, whether one ran."""
    return _stop(PreviewFiles.of(context.home, job_id))


def _stop(files: PreviewFiles) -> bool:
    deadline, has_run = time.monotonic() + _PATIENCE_SECONDS, False
    while is_held(files.lock):
        if time.monotonic() > deadline:
            message = "The preview was told to stop, and has not yet. Try again in a moment."
            raise SidebranchError("JOB_RUNNING", message)
        has_run = True
        files.stop.touch(0o600)
        time.sleep(0.02)
    return has_run
