"""The parts that the compatibility tools share. Each of their calls is an ordinary job."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio
from mcp.types import CallToolResult

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import StartRequest
from orchestrator.mcp.call import ToolCall
from orchestrator.mcp.results import as_json, result
from orchestrator.review.triage import Triage
from orchestrator.wording import name_some, plural
from sandbox.git.repository import find_repository


async def start(call: ToolCall, request: StartRequest) -> JobRecord:
    """Start the job, in a scratch folder if it has no cwd and the server is in no repository."""
    scratch = call.state.scratch and not request.cwd
    if not scratch:
        await call.enter_root(request.cwd)

    def begin() -> JobRecord:
        no_repo = scratch or not (request.cwd or find_repository(call.service.context().directory))
        ours = replace(request, scratch=no_repo, skip_untrusted=True, takes_slash_commands=True)
        return call.service.start(ours)[0]

    return await call.work(begin)


async def wait_until_settled(call: ToolCall, job: JobRecord) -> JobRecord:
    """Wait for the job. Kill it if the client cancels, but not if the server is stopping."""
    try:
        return await call.settled(job.id)
    except anyio.get_cancelled_exc_class():
        if not call.state.is_closing:
            with anyio.CancelScope(shield=True), suppress(SidebranchError):
                await call.work(lambda: call.service.kill_job(job.id))
        raise


def _has_unmerged_work(job: JobRecord) -> bool:
    return job.review == "pending" and job.files_changed > 0


def compatibility_notes(context: Context, job: JobRecord) -> list[str]:
    """Return at most one text, with what a client of the replaced servers would not expect."""
    notes = [each.message for each in job.warnings if each.code == "CONFIG_NOT_TRUSTED"]
    if job.settled and job.run.error:
        notes.append(f"{job.run.error.code}: {job.run.error.message}")
    if _has_unmerged_work(job):
        notes.append(_where_the_changes_are(job))
    if not job.scratch:
        pending = context.store.find(
            common_dir=job.common_dir, only_open=True, reviews=["pending"], before=job.id
        )
        if earlier := [f"{each.id} ({each.name})" for each in pending if _has_unmerged_work(each)]:
            notes.append(
                f"This job does not see the edits of earlier jobs that are still unmerged:"
                f" {name_some(earlier)}. Use merge_job or discard_job on them."
            )
    return ["\n".join(notes)] if notes else []


def _where_the_changes_are(job: JobRecord) -> str:
    changed = f"Job {job.id} changed {plural(job.files_changed, 'file')}"
    if job.scratch:
        return (
            f"{changed} in {job.worktree}, on the branch {job.branch} of a scratch repository."
            " The folder stays until discard_job."
        )
    options = "" if job.status == "completed" else ", allow_incomplete=true"
    return (
        f"{changed}. The changes are NOT in the checkout: they wait on the branch {job.branch}."
        f' Read them with get_job_diff, then call merge_job(job_id="{job.id}"{options})'
        " or discard_job."
    )


async def job_result(
    call: ToolCall, job: JobRecord, fields: dict[str, Any], text: str | None = None
) -> CallToolResult:
    """Build a result whose first text is the replaced server's, followed by our notes and job."""
    notes = await call.work(lambda: compatibility_notes(call.service.context(), job))
    readiness = await call.work(lambda: Triage(call.service.context()).readiness(job.id))
    ours: dict[str, Any] = {"job": readiness.shown(job).model_dump(mode="json")}
    if notes:
        ours["note"] = notes[0]
    return result(fields | ours, as_json(fields) if text is None else text, *notes)
