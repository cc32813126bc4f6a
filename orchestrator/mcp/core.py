"""The core tools: one for each method of the service."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp.types import CallToolResult
from pydantic import BaseModel

from orchestrator.errors import SidebranchError
from orchestrator.jobs.models import Awaited
from orchestrator.jobs.requests import StartOptions
from orchestrator.mcp.call import Call, reported
from orchestrator.mcp.compat.common import notes_on
from orchestrator.mcp.results import as_json, model_result, result
from orchestrator.mcp.tool import Effect, Tool
from orchestrator.reports import announce
from orchestrator.reports.ask_files import status_of
from orchestrator.reports.outcome import ASK_TOOLS
from orchestrator.running.waiting import Wait
from orchestrator.service import Service


def _method(title: str, effect: Effect, method: Callable[..., BaseModel]) -> Tool:
    async def run(call: Call, **arguments: Any) -> CallToolResult:
        if "cwd" in arguments and not (arguments.get("scratch") or arguments.get("all_repos")):
            await call.enter_root(arguments["cwd"])
        if method in (Service.merge_job, Service.check_job):
            call.report_log_of(arguments["job_id"])
        elif method is Service.merge_jobs:
            call.report_log_of(*arguments["job_ids"])
        return await call.work(lambda: model_result(method(call.service, **arguments)))

    return Tool(title, effect, run, method)


async def _await_jobs(
    call: Call, job_ids: list[str] | None, until: str, timeout_seconds: float
) -> CallToolResult:
    if job_ids is None:
        await call.enter_root()
    context = await call.work(call.service.context)
    wait = await call.work(lambda: Wait(context, job_ids, until, timeout_seconds))
    await call.wait(context.store, wait.job_ids, wait.is_over, wait.seconds_left)

    def finish() -> Awaited:
        awaited = wait.result()
        for job in map(context.store.get, wait.job_ids):
            if job.status != "queued":  # one that settled just now is still to be told of
                announce(context, job)
        return awaited

    return model_result(await call.work(finish))


async def _kill_job(call: Call, job_id: str, signal: Any) -> CallToolResult:
    """This tool is the ask group's too, so it answers in both shapes."""

    def kill() -> CallToolResult:
        killed = call.service.kill_job(job_id, signal=signal).job
        context = call.service.context()
        job = reported(context, context.store.get(killed.id))
        fields = status_of(job) | {"job": killed.model_dump(mode="json")}
        notes = notes_on(context, job) if job.origin.tool in ASK_TOOLS else []
        return result(fields | ({"note": notes[0]} if notes else {}), as_json(fields), *notes)

    try:
        return await call.work(kill)
    except SidebranchError as error:
        if error.code != "JOB_NOT_FOUND" or not re.fullmatch("[0-9a-f]{8}", job_id):
            raise
        refusal = error.to_json()
        return result(refusal, f"job not found: {job_id}", as_json(refusal), is_error=True)


TOOLS = [
    _method("Start a job", "runs_agent", Service.start_job),
    replace(
        _method("Start several attempts", "runs_agent", Service.start_attempts),
        undescribed=StartOptions.__dataclass_fields__.keys() - {"cwd"},
    ),
    Tool("Wait for jobs", "reads", _await_jobs, Service.await_jobs),
    _method("Find jobs", "reads", Service.find_jobs),
    _method("Review a job", "reads", Service.review_job),
    _method("Read a job's diff", "reads", Service.get_job_diff),
    _method("Read a job's log", "reads", Service.get_job_log),
    _method("Follow up on a job", "runs_agent", Service.follow_up_job),
    _method("Check a job again", "runs_agent", Service.check_job),
    _method("Run a command in a job", "runs_agent", Service.run_in_job),
    _method("Compare jobs", "reads", Service.compare_jobs),
    Tool("Stop a job", "destroys", _kill_job, Service.kill_job),
    _method("Merge a job", "destroys", Service.merge_job),
    _method("Merge several jobs", "destroys", Service.merge_jobs),
    _method("Discard a job", "destroys", Service.discard_job),
    _method("Undo an operation", "destroys", Service.undo_operation),
    _method("Prune jobs", "destroys", Service.prune_jobs),
    _method("List agents", "reads", Service.list_agents),
]
