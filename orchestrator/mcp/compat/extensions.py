"""The `extensions` group, which takes the place of papercup's: Claude Code in the background."""

from datetime import datetime
from typing import Annotated, Any

from mcp.types import CallToolResult
from pydantic import Field

from orchestrator import arguments as arg
from orchestrator.jobs.home import Home
from orchestrator.jobs.limits import TIMEOUT_SECONDS
from orchestrator.jobs.records import JobRecord, Origin
from orchestrator.jobs.requests import StartRequest
from orchestrator.mcp.call import ToolCall, reported
from orchestrator.mcp.compat.common import job_result, start
from orchestrator.mcp.results import as_json, plain_refusal, result
from orchestrator.mcp.tool import Tool
from orchestrator.reports.ask_files import plain_slug
from orchestrator.reports.outcome import find_fault, whole_summary, without_unset

_ORIGIN = "spawn_extension"
_NAME_CHARS = 60
_TASK_CHARS = 100
_ERROR_CHARS = 2000
_STATES = {"queued": "running", "timeout": "failed", "killed": "failed"}


def _epoch_ms(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def _state(job: JobRecord) -> dict[str, Any]:
    finished_at = job.run.finished_at if job.settled else None
    return without_unset(
        id=job.id,
        name=job.name,
        status=_STATES.get(job.status, job.status),
        startedAt=_epoch_ms(job.created_at),
        finishedAt=finished_at and _epoch_ms(finished_at),
    )


def _details(home: Home, job: JobRecord) -> dict[str, Any]:
    state = _state(job)
    if "finishedAt" in state:
        state["durationMs"] = state["finishedAt"] - state["startedAt"]
    if fault := find_fault(job):
        exited = fault.code == "CLI_NON_ZERO_EXIT"
        cause = job.run.error.message if exited and job.run.error else fault.message
        stderr = job.run.stderr_tail.strip() if exited else ""
        state["error"] = (stderr or cause)[-_ERROR_CHARS:]
    elif job.settled:
        state["summary"] = whole_summary(home, job)
    return state | without_unset(costUsd=job.cost_usd)


async def spawn_extension(
    call: ToolCall,
    task: Annotated[str, Field(min_length=1)],
    name: arg.Text | None = None,
    cwd: arg.Text | None = None,
) -> CallToolResult:
    """Start Claude Code on a task in the background, in a folder of its own; follow with
    check_extension. For new work prefer start_job."""
    request = StartRequest(
        task,
        ["claude"],
        cwd=cwd,
        access="full",
        timeout_seconds=TIMEOUT_SECONDS,
        origin=Origin(tool=_ORIGIN),
        exact_name=plain_slug(name or "", _NAME_CHARS) or "ext-{id}",
    )
    job = await start(call, request)
    return await job_result(call, job, _state(job) | {"dir": str(job.worktree / job.subfolder)})


async def check_extension(call: ToolCall, id: arg.JobId) -> CallToolResult:
    """An extension's state, summary and cost. After start_job use review_job."""

    def find() -> JobRecord | None:
        context = call.service.context()
        if id.isascii() and context.store.has(id):
            return reported(context, context.store.get(id))
        named = context.store.find(tools=[_ORIGIN], name=plain_slug(id, _NAME_CHARS), limit=1)
        return reported(context, named[0]) if named else None

    job = await call.work(find)
    if job is None:
        return result(None, as_json({"error": f'no extension named "{id[:200]}"'}))
    return await job_result(call, job, await call.work(lambda: _details(call.service.home, job)))


async def list_extensions(
    call: ToolCall, limit: Annotated[int, Field(ge=1, le=50)] = 10
) -> CallToolResult:
    """List extensions, newest first. For jobs from start_job use find_jobs."""
    jobs = await call.work(lambda: call.service.context().store.find(tools=[_ORIGIN], limit=limit))
    listed = [
        _state(job) | {"task": job.prompt[:_TASK_CHARS] + "…" * (len(job.prompt) > _TASK_CHARS)}
        for job in jobs
    ]
    return result(None, as_json(listed))


TOOLS = [
    Tool("Spawn an extension", "runs_agent", spawn_extension, refuse=plain_refusal),
    Tool("Check an extension", "reads", check_extension, refuse=plain_refusal),
    Tool("List extensions", "reads", list_extensions, refuse=plain_refusal),
]
