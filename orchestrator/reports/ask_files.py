"""The status and content files of a background ask, which are exported from the store."""

import json
import re
from pathlib import Path
from typing import Any

from orchestrator.errors import readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from orchestrator.reports.folders import make_ignored_folder, runtime_folder
from orchestrator.reports.outcome import (
    ASK_TOOLS,
    find_fault,
    request_id,
    timestamp,
    whole_prompt,
    whole_summary,
    without_unset,
)
from sandbox.system.paths import write_atomically

STATES = {
    "queued": "spawned",
    "running": "running",
    "completed": "completed",
    "failed": "failed",
    "timeout": "timeout",
    "killed": "failed",
    "interrupted": "failed",
}


def plain_slug(text: str, length: int) -> str:
    """Return a slug as the replaced servers make it: stripped first, then cut to `length`."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:length]


def file_details(home: Home, prompt: str) -> dict[str, Any]:
    """Create the export folders, and return the `origin.details` that locate a job's files."""
    folder = runtime_folder(home)
    for name in ("jobs", "prompts"):
        make_ignored_folder(folder / name)
    return {"folder": str(folder), "slug": plain_slug(prompt, 32) or "prompt"}


def has_files(job: JobRecord) -> bool:
    return job.origin.tool in ASK_TOOLS and "folder" in job.origin.details


def _file(job: JobRecord, folder: str, kind: str) -> Path:
    details = job.origin.details
    name = f"{job.runs[0].agent}-{kind}-{details['slug']}-{job.id}.json"
    return Path(details["folder"], folder, name)


def status_file(job: JobRecord) -> Path:
    return _file(job, "jobs", "status")


def content_file(job: JobRecord) -> Path:
    return _file(job, "prompts", "content")


def _common_fields(job: JobRecord) -> dict[str, Any]:
    fault = find_fault(job)
    finished_at = job.run.finished_at if job.settled else None
    return without_unset(
        provider=job.runs[0].agent,
        jobId=job.id,
        requestId=request_id(job),
        model=job.origin.details.get("model") or job.run.model,
        spawnedAt=timestamp(job.created_at),
        completedAt=finished_at and timestamp(finished_at),
        error=fault and fault.message,
    )


def status_of(job: JobRecord) -> dict[str, Any]:
    return _common_fields(job) | without_unset(
        status=STATES[job.status],
        pid=job.supervisor_pid,
        contentFile=readable(str(content_file(job))) if has_files(job) else None,
        killedByUser=job.status == "killed" or None,
    )


def response_of(home: Home, job: JobRecord) -> str:
    return whole_summary(home, job).strip() or "(empty response)"


def export_files(context: Context, job: JobRecord) -> None:
    if not has_files(job):
        return
    job = context.store.get(job.id)  # a slow writer must not put back an older state
    content = _common_fields(job) | {"prompt": whole_prompt(context.home, job)}
    if job.status == "completed":
        content["response"] = response_of(context.home, job)
    _write_json(content_file(job), content)  # first, as readers poll the status
    _write_json(status_file(job), status_of(job))


def remove_files(job: JobRecord) -> None:
    if has_files(job):
        content_file(job).unlink(missing_ok=True)
        status_file(job).unlink(missing_ok=True)


def _write_json(path: Path, value: dict[str, Any]) -> None:
    make_ignored_folder(path.parent)
    text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    write_atomically(path, text.encode(errors="replace"))
