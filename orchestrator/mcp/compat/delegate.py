"""The `delegate` group, which takes the place of subway-mcp-server. Its calls block."""

from typing import Annotated, Any

from mcp.types import CallToolResult
from pydantic import Field

from orchestrator import arguments as arg
from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord, Origin
from orchestrator.jobs.requests import StartRequest
from orchestrator.mcp.call import ToolCall
from orchestrator.mcp.compat.common import job_result, start, wait_until_settled
from orchestrator.mcp.results import result
from orchestrator.mcp.tool import Tool
from orchestrator.reports.outcome import whole_summary

_MESSAGE_CHARS = 30_000
_STDERR_BYTES = 5_000  # a run keeps this much, from the end
_REQUIRED = {
    "success": {"type": "boolean"},
    "final_message": {"type": "string"},
    "exit_code": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "timed_out": {"type": "boolean"},
}
_OUTPUT_SCHEMA = {
    "type": "object",
    "properties": _REQUIRED | {"stderr": {"type": "string"}, "job": {"type": "object"}},
    "required": list(_REQUIRED),
}


def _mark_cut(text: str, left_out: int) -> str:
    return f"{text}\n\n[...truncated {left_out} characters...]" if left_out > 0 else text


def _outcome(home: Home, job: JobRecord) -> dict[str, Any]:
    run = job.run
    ended_itself = job.status in ("completed", "failed") and (run.exit_code or 0) >= 0
    message = whole_summary(home, job).strip()
    if job.status == "failed" and run.agent == "claude" and run.cli_error:
        message = run.cli_error  # it is the result that claude gives
    elif not message and run.error and job.status == "failed" and run.exit_code is None:
        message = run.error.message
    shown = _mark_cut(message[:_MESSAGE_CHARS], len(message) - _MESSAGE_CHARS)
    outcome = {
        "success": job.status == "completed",
        "final_message": shown or "(no output)",
        "exit_code": run.exit_code if ended_itself else None,
        "timed_out": job.status == "timeout",
    }
    if job.status != "completed" and run.stderr_tail.strip():
        outcome["stderr"] = _mark_cut(run.stderr_tail.strip(), run.stderr_bytes - _STDERR_BYTES)
    return outcome


def _refuse(error: SidebranchError) -> CallToolResult:
    # Some clients check even an error against the output schema. A missing CLI is a failed run.
    outcome = {"success": False, "final_message": error.message, "exit_code": None}
    fields = outcome | {"timed_out": False} | error.to_json()
    return result(fields, error.message, is_error=error.code != "AGENT_NOT_FOUND")


def _tool(agent: str, label: str) -> Tool:
    name = f"delegate_to_{agent}"

    async def delegate(
        call: ToolCall,
        prompt: Annotated[str, Field(min_length=1)],
        cwd: arg.Text | None = None,
        model: arg.Text | None = None,
        timeout_seconds: Annotated[int, Field(ge=10, le=1800)] = 600,
        auto_approve: Annotated[bool, Field(description="Allow edits and commands")] = False,
    ) -> CallToolResult:
        if model and (model.startswith("-") or len(model) > 128):
            message = "model starts with - or is over 128 characters. Name a model."
            raise SidebranchError("INVALID_ARGUMENT", message)
        request = StartRequest(
            prompt,
            [agent],
            cwd=cwd,
            model=model or None,
            access="full" if auto_approve else "read",
            timeout_seconds=timeout_seconds,
            origin=Origin(tool=name),
        )
        job = await wait_until_settled(call, await start(call, request))
        outcome = await call.work(lambda: _outcome(call.service.home, job))
        return await job_result(call, job, outcome, outcome["final_message"])

    delegate.__name__ = name
    delegate.__doc__ = f"""Run {label} and block until it answers. Edits wait on a branch for
        merge_job. For new work prefer start_job."""
    return Tool(
        f"Delegate to {label}", "runs_agent", delegate, refuse=_refuse, output_schema=_OUTPUT_SCHEMA
    )


TOOLS = [_tool("codex", "Codex"), _tool("claude", "Claude Code"), _tool("agy", "Antigravity")]
