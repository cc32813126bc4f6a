"""The `ask` group, which takes the place of codex-gemini-mcp. Its kill_job is the core tool."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from mcp.types import CallToolResult
from pydantic import Field, StringConstraints

from orchestrator import arguments as arg
from orchestrator.errors import SidebranchError
from orchestrator.jobs.limits import TIMEOUT_SECONDS, positive_variable
from orchestrator.jobs.models import Access
from orchestrator.jobs.records import JobRecord, Origin
from orchestrator.jobs.requests import StartRequest
from orchestrator.mcp.call import ToolCall, reported
from orchestrator.mcp.compat.common import job_result, start, wait_until_settled
from orchestrator.mcp.results import as_json, plain_refusal, result
from orchestrator.mcp.tool import Tool
from orchestrator.reports import ask_files
from orchestrator.reports.log import log_refusal
from orchestrator.reports.outcome import ASK_TOOLS, LoggedError, find_fault, without_unset

_DEFAULT_MODELS = {"codex": "gpt-5.3-codex", "gemini": "gemini-3-pro-preview"}
_MODEL = "^[A-Za-z0-9][A-Za-z0-9._:-]*$"
_MIN_TIMEOUT_MS = 300_000
_OUTPUT_BYTES = 1 << 20
_FILTERS = {
    "active": ("spawned", "running"),
    "completed": ("completed",),
    "failed": ("failed", "timeout"),
    "all": tuple(ask_files.STATES.values()),
}

AskPrompt = Annotated[str, Field(min_length=1)]
AskModel = Annotated[str, StringConstraints(strip_whitespace=True, max_length=128, pattern=_MODEL)]
TimeoutMs = Annotated[int | None, Field(description="At least 300000; default 600000")]
AskJobId = Annotated[str, Field(pattern="^[0-9a-f]{8}$")]


async def ask_codex(
    call: ToolCall,
    prompt: AskPrompt,
    model: AskModel | None = None,
    timeout_ms: TimeoutMs = None,
    working_directory: arg.Text | None = None,
    background: bool = True,
    reasoning_effort: Literal["minimal", "low", "medium", "high", "xhigh"] | None = None,
    access: Access = "edit",
) -> CallToolResult:
    """Ask Codex; in the background, follow with wait_for_job. Edits wait on a branch for
    merge_job. For new work prefer start_job."""
    request = StartRequest(
        prompt, ["codex"], cwd=working_directory, reasoning_effort=reasoning_effort, access=access
    )
    return await _ask(call, "codex", request, model, timeout_ms, background)


async def ask_gemini(
    call: ToolCall,
    prompt: AskPrompt,
    model: AskModel | None = None,
    timeout_ms: TimeoutMs = None,
    working_directory: arg.Text | None = None,
    background: bool = True,
    access: Access = "edit",
) -> CallToolResult:
    """Ask Gemini; in the background, follow with wait_for_job. Edits wait on a branch for
    merge_job. For new work prefer start_job."""
    request = StartRequest(prompt, ["gemini"], cwd=working_directory, access=access)
    return await _ask(call, "gemini", request, model, timeout_ms, background)


def _default_model(provider: str) -> str:
    variable = f"MCP_{provider.upper()}_DEFAULT_MODEL"
    model = os.environ.get(variable, "").strip() or _DEFAULT_MODELS[provider]
    if len(model) > 128 or not re.fullmatch(_MODEL, model):
        message = f"{variable} is {model[:100]!r}, which is not a model name. Fix or unset it."
        raise SidebranchError("INVALID_CONFIG", message)
    return model


def _timeout_ms(given: int | None) -> int:
    if given is not None and given < _MIN_TIMEOUT_MS:
        raise SidebranchError(
            "INVALID_ARGUMENT",
            f"timeout_ms must be >= {_MIN_TIMEOUT_MS}. An agent often needs many minutes:"
            " 1800000 is recommended. Use background mode (background: true) and wait_for_job.",
        )
    chosen = given or positive_variable("MCP_CLI_TIMEOUT_MS") or 600_000
    if chosen > (most := TIMEOUT_SECONDS * 1000):
        name = "timeout_ms" if given else "MCP_CLI_TIMEOUT_MS"
        message = f"{name} is over the limit of 24 hours. Give at most {most}."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    return chosen


async def _ask(
    call: ToolCall,
    provider: str,
    request: StartRequest,
    model: str | None,
    timeout_ms: int | None,
    background: bool,
) -> CallToolResult:
    home, tool = call.service.home, f"ask_{provider}"
    model, timeout_ms = model or _default_model(provider), _timeout_ms(timeout_ms)
    details = without_unset(model=model, cwd=request.cwd)
    if background:
        details |= await call.work(lambda: ask_files.file_details(home, request.prompt))
    request = replace(
        request,
        model=model,
        timeout_seconds=timeout_ms / 1000,
        origin=Origin(tool=tool, details=details),
        plain_output_limit=_OUTPUT_BYTES,
    )
    try:
        job = await start(call, request)
    except SidebranchError as error:
        if error.code != "AGENT_NOT_FOUND":
            raise
        fault = LoggedError("CLI_NOT_FOUND", f"{provider} failed to start", error.message)
        event = {"provider": provider, "tool": tool, "model": model, "timeout_ms": timeout_ms}
        with suppress(OSError):
            await call.work(lambda: log_refusal(home, event, request.prompt, fault))
        raise SidebranchError(error.code, fault.message) from None
    if not background:
        return await _answer(call, await wait_until_settled(call, job), failure_as_status=False)
    spawned = {
        "provider": provider,
        "jobId": job.id,
        "status": "spawned",
        "contentFile": str(ask_files.content_file(job)),
        "statusFile": str(ask_files.status_file(job)),
    }
    return await job_result(call, job, spawned)


async def _answer(call: ToolCall, job: JobRecord, *, failure_as_status: bool) -> CallToolResult:
    fault = find_fault(job)
    if fault is None:
        response = await call.work(lambda: ask_files.response_of(call.service.home, job))
        return await job_result(call, job, {"response": response}, response)
    status = ask_files.status_of(job) if failure_as_status else {}
    code = job.run.error.code if job.run.error else fault.code
    fields: dict[str, Any] = status | {"error": {"code": code, "message": fault.message}}
    answer = await job_result(call, job, fields, as_json(status) if status else fault.message)
    return answer.model_copy(update={"is_error": True})


async def _find(call: ToolCall, job_id: str) -> JobRecord:
    def find() -> JobRecord:
        context = call.service.context()
        if not context.store.has(job_id):
            raise SidebranchError("JOB_NOT_FOUND", f"job not found: {job_id}")
        return reported(context, context.store.get(job_id))

    return await call.work(find)


async def wait_for_job(
    call: ToolCall,
    job_id: AskJobId,
    timeout_ms: Annotated[int, Field(ge=1, le=3_600_000)] = 3_600_000,
) -> CallToolResult:
    """Wait for a background ask, and return its response. After start_job use await_jobs."""
    job = await call.settled((await _find(call, job_id)).id, timeout_ms / 1000)
    if not job.settled:
        raise SidebranchError("JOB_RUNNING", f"wait_for_job timed out after {timeout_ms}ms")
    return await _answer(call, job, failure_as_status=True)


async def check_job_status(call: ToolCall, job_id: AskJobId) -> CallToolResult:
    """The state of a background ask. After start_job use review_job."""
    job = await _find(call, job_id)
    return await job_result(call, job, ask_files.status_of(job))


async def list_jobs(
    call: ToolCall,
    status_filter: Literal["active", "completed", "failed", "all"] = "active",
    limit: Annotated[int, Field(ge=1)] = 50,
) -> CallToolResult:
    """List background asks, newest first. For jobs from start_job use find_jobs."""
    wanted = [
        ours for ours, theirs in ask_files.STATES.items() if theirs in _FILTERS[status_filter]
    ]

    def find() -> list[dict[str, Any]]:
        store = call.service.context().store
        found: list[JobRecord] = []
        before = None
        while len(found) < limit and (
            page := store.find(
                only_open=status_filter == "active",
                statuses=wanted,
                tools=ASK_TOOLS,
                before=before,
                limit=100,
            )
        ):
            found += filter(ask_files.has_files, page)  # a foreground ask is not listed
            before = page[-1].id
        found.sort(key=lambda job: job.created_at, reverse=True)
        return [ask_files.status_of(job) for job in found[:limit]]

    return result(None, as_json(await call.work(find)))


TOOLS = [
    Tool("Ask Codex", "runs_agent", ask_codex, refuse=plain_refusal),
    Tool("Ask Gemini", "runs_agent", ask_gemini, refuse=plain_refusal),
    Tool("Wait for an ask", "reads", wait_for_job, refuse=plain_refusal),
    Tool("Check an ask", "reads", check_job_status, refuse=plain_refusal),
    Tool("List asks", "reads", list_jobs, refuse=plain_refusal),
]
