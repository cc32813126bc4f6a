"""The core tools: one for each method of the service."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp.types import CallToolResult
from pydantic import BaseModel

from orchestrator.errors import SidebranchError
from orchestrator.jobs.limits import check_timeout
from orchestrator.jobs.models import OneJob
from orchestrator.jobs.requests import StartJob, StartJobs, StartOptions
from orchestrator.jobs.settings import load_settings
from orchestrator.mcp.call import ToolCall, reported
from orchestrator.mcp.compat.common import compatibility_notes
from orchestrator.mcp.results import as_json, result
from orchestrator.mcp.tool import Effect, Tool
from orchestrator.reports import announce
from orchestrator.reports.ask_files import status_of
from orchestrator.reports.outcome import ASK_TOOLS
from orchestrator.review.results import AwaitedReviews, Planned, Started
from orchestrator.service import Service
from orchestrator.starting.plan import read_plan
from orchestrator.tasks.waiting import Wait


def _method(title: str, effect: Effect, method: Callable[..., BaseModel], **options: Any) -> Tool:
    async def run(call: ToolCall, **arguments: Any) -> CallToolResult:
        if "cwd" in arguments and not (arguments.get("scratch") or arguments.get("all_repos")):
            await call.enter_root(arguments["cwd"])
        if method in (Service.merge_job, Service.check_job):
            call.report_log_of([arguments["job_id"]])
        elif method is Service.merge_jobs:
            call.report_log_of(arguments["job_ids"])
        if arguments.get("ready") or arguments.get("operation_id", "") is None:
            await call.enter_root()
        return await call.work(lambda: call.result_of(method(call.service, **arguments)))

    return Tool(title, effect, run, method, **options)


async def _wait(
    call: ToolCall, job_ids: list[str] | None, until: str, timeout_seconds: float, with_review: bool
) -> AwaitedReviews:
    """Wait as `Service.await_jobs` does, but without holding a thread, and report progress."""
    context = await call.work(call.service.context)
    wait = await call.work(lambda: Wait(context, job_ids, until, timeout_seconds))
    await call.wait(context.store, wait.job_ids, wait.is_over, wait.seconds_left)

    def finish() -> AwaitedReviews:
        awaited = wait.result(with_review=with_review)
        for job in map(context.store.get, wait.job_ids):
            if job.status != "queued":  # one that settled just now has not been announced yet
                announce(context, job)
        return awaited

    return await call.work(finish)


async def _await_jobs(call: ToolCall, **arguments: Any) -> CallToolResult:
    if arguments["job_ids"] is None:
        await call.enter_root()
    return call.result_of(await _wait(call, **arguments))


async def _start_job(call: ToolCall, **arguments: Any) -> CallToolResult:
    given = StartJob(**arguments)
    if not given.scratch:
        await call.enter_root(given.cwd)
    [job] = await call.work(lambda: call.service.start_tasks([given], is_plan=False))
    if not given.wait_seconds:
        return call.result_of(Started(job=job.public()))
    return call.result_of(Started.of(await _wait(call, [job.id], "all", given.wait_seconds, True)))


async def _follow_up(call: ToolCall, wait_seconds: float, **arguments: Any) -> CallToolResult:
    check_timeout(wait_seconds, "wait_seconds")
    started = await call.work(lambda: call.service.follow_up_job(**arguments))
    if wait_seconds:
        started = Started.of(await _wait(call, [started.job.id], "all", wait_seconds, True))
    return call.result_of(started)


async def _start_jobs(call: ToolCall, **arguments: Any) -> CallToolResult:
    tasks = read_plan(StartJobs(**arguments))
    await call.enter_root(arguments["cwd"])
    jobs = await call.work(lambda: call.service.start_tasks(tasks, is_plan=True))
    if not (seconds := max(task.wait_seconds for task in tasks)):
        return call.result_of(Planned(jobs=[job.public(listed=True) for job in jobs]))
    awaited = await _wait(call, [job.id for job in jobs], "all", seconds, True)
    return call.result_of(Planned(**dict(awaited)))


def _allows_publishing() -> bool:
    with suppress(SidebranchError):  # each call names what is wrong with the config
        return load_settings().allow_publish
    return False


async def _kill_job(call: ToolCall, job_id: str, signal: Any) -> CallToolResult:
    """Kill a job, and answer in both the core shape and that of the ask group."""

    def kill() -> CallToolResult:
        killed = call.service.kill_job(job_id, signal=signal).job
        if call.state.is_lean:
            return call.result_of(OneJob(job=killed))
        context = call.service.context()
        job = reported(context, context.store.get(killed.id))
        fields = status_of(job) | {"job": killed.model_dump(mode="json")}
        notes = compatibility_notes(context, job) if job.origin.tool in ASK_TOOLS else []
        return result(fields | ({"note": notes[0]} if notes else {}), as_json(fields), *notes)

    try:
        return await call.work(kill)
    except SidebranchError as error:
        if error.code != "JOB_NOT_FOUND" or not re.fullmatch("[0-9a-f]{8}", job_id):
            raise
        refusal = error.to_json()
        return result(refusal, f"job not found: {job_id}", as_json(refusal), is_error=True)


_SHARED = StartOptions.__dataclass_fields__.keys() - {"cwd"}  # start_job describes these
TOOLS = [
    Tool("Start a job", "runs_agent", _start_job, Service.start_job),
    Tool(
        "Start a plan",
        "runs_agent",
        _start_jobs,
        Service.start_jobs,
        undescribed=_SHARED | {"agent", "wait_seconds"},
    ),
    _method("Start several attempts", "runs_agent", Service.start_attempts, undescribed=_SHARED),
    Tool("Wait for jobs", "reads", _await_jobs, Service.await_jobs),
    _method("Find jobs", "reads", Service.find_jobs),
    _method("Review a job", "reads", Service.review_job),
    _method("Read a job's diff", "reads", Service.get_job_diff),
    _method("Read a job's log", "reads", Service.get_job_log),
    Tool("Follow up on a job", "runs_agent", _follow_up, Service.follow_up_job),
    _method("Check a job again", "runs_agent", Service.check_job),
    _method("Run a command in a job", "runs_agent", Service.run_in_job),
    _method("Compare jobs", "reads", Service.compare_jobs),
    Tool("Stop a job", "destroys", _kill_job, Service.kill_job),
    _method("Merge a job", "destroys", Service.merge_job),
    _method("Merge several jobs", "destroys", Service.merge_jobs),
    _method("Publish a job", "runs_agent", Service.publish_job, is_offered=_allows_publishing),
    _method("Discard a job", "destroys", Service.discard_job),
    _method("Undo an operation", "destroys", Service.undo_operation),
    _method("Prune jobs", "destroys", Service.prune_jobs),
    _method("List agents", "reads", Service.list_agents),
]
