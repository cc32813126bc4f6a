"""The JSONL log: for each call that runs an agent, one event when asked and one when it ends."""

import json
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from orchestrator.errors import readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home, private, write_private
from orchestrator.jobs.records import JobRecord, now
from orchestrator.reports.ask_files import has_files
from orchestrator.reports.folders import log_folder, make_ignored_folder
from orchestrator.reports.listeners import post
from orchestrator.reports.outcome import (
    ASK_TOOLS,
    LoggedError,
    find_fault,
    request_id,
    timeout_ms,
    timestamp,
    whole_prompt,
    whole_summary,
    without_unset,
)
from sandbox.system.locks import locked

LogEvent = dict[str, Any]
_PREVIEW_CHARS = 200


def mirror_topic() -> str:
    return f"log-{os.getpid()}"


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true")


@dataclass(frozen=True)
class LogSettings:
    """A caller's log settings: the folder, and how much text to include."""

    folder: str
    texts: Literal["none", "preview", "full"]
    mirror: str  # the topic on which the caller's server listens, to copy events to stderr

    @classmethod
    def from_environment(cls, home: Home) -> "LogSettings":
        folder = str(log_folder(home))
        if _is_on("MCP_LOG_FULL_TEXT"):
            return cls(folder, "full", mirror_topic())
        return cls(folder, "preview" if _is_on("MCP_LOG_PREVIEW") else "none", mirror_topic())

    @classmethod
    def of(cls, home: Home, job_id: str) -> "LogSettings":
        """Return the settings of the job's caller, whose environment may differ from ours."""
        try:
            return cls(**json.loads(_settings_file(home, job_id).read_bytes()))
        except (FileNotFoundError, ValueError):
            return cls.from_environment(home)

    def text(self, name: str, text: str) -> LogEvent:
        if self.texts == "preview":
            return {f"{name}_preview": text[:_PREVIEW_CHARS]}
        return {f"{name}_text": text} if self.texts == "full" else {}

    def fault(self, fault: LoggedError) -> LogEvent:
        message = fault.message if self.texts == "full" else fault.headline
        return {"type": "error", "error_code": fault.code, "error_message": message}

    def append(self, home: Home, event: LogEvent) -> None:
        post(home, self.mirror, lambda: event)
        make_ignored_folder(Path(self.folder))
        path = Path(self.folder, f"mcp-{event['ts'][:10]}.jsonl")
        with locked(path), open(path, "a", encoding="ascii", opener=private) as file:
            file.write(as_line(event))


def as_line(event: LogEvent) -> str:
    return json.dumps(event, separators=(",", ":")) + "\n"


def _settings_file(home: Home, job_id: str) -> Path:
    return home.job_files(job_id).root / "log.json"


def _common_fields(job: JobRecord, *, is_last: bool) -> LogEvent:
    run = job.last_requested_run
    tool = "follow_up_job" if run else job.origin.tool
    shows_id = tool not in ASK_TOOLS or (is_last and has_files(job))
    return {
        "request_id": request_id(job, run),
        "provider": job.run.agent,
        "tool": tool,
        "model": job.origin.details.get("model") or job.run.model,
        "timeout_ms": timeout_ms(job),
        **({"job_id": job.id} if shows_id else {}),
    }


def _request_event(home: Home, job: JobRecord) -> LogEvent:
    run = job.last_requested_run
    prompt = whole_prompt(home, job, run)
    cwd = job.source and str(job.source / job.subfolder)
    if job.origin.tool in ASK_TOOLS:
        cwd = job.origin.details.get("cwd")
    return {
        "type": "request",
        "ts": timestamp(job.touched_at if run else job.created_at),
        **_common_fields(job, is_last=False),
        **without_unset(prompt_chars=len(prompt), cwd=cwd and readable(str(cwd))),
        **LogSettings.of(home, job.id).text("prompt", prompt),
    }


def _final_event(home: Home, job: JobRecord) -> LogEvent:
    log, run = LogSettings.of(home, job.id), job.run
    ended = run.finished_at or now()
    began = job.runs[job.last_requested_run].started_at or ended
    event = {
        "type": "response",
        "ts": timestamp(ended),
        **_common_fields(job, is_last=True),
        "duration_ms": round((ended - began).total_seconds() * 1000),
        **without_unset(cost_usd=job.cost_usd),
    }
    if fault := find_fault(job):
        return event | log.fault(fault) | log.text("stderr", run.stderr_tail)
    summary = whole_summary(home, job, -1 if log.texts == "full" else _PREVIEW_CHARS)
    sizes = {"stdout_bytes": run.stdout_bytes, "stderr_bytes": run.stderr_bytes}
    ending = {"exit_code": run.exit_code, **sizes, "truncated": False}
    return event | ending | log.text("response", summary)


def log_job(context: Context, job: JobRecord) -> None:
    home = context.home
    if job.status == "queued":
        log = LogSettings.from_environment(home)
        write_private(_settings_file(home, job.id), json.dumps(asdict(log)))
        log.append(home, _request_event(home, job))
    elif job.settled:
        LogSettings.of(home, job.id).append(home, _final_event(home, job))


def log_refusal(home: Home, call: LogEvent, prompt: str, fault: LoggedError) -> None:
    """Log a call that never became a job. `call` has its provider, tool, model and timeout_ms."""
    log = LogSettings.from_environment(home)
    common = {"type": "request", "ts": timestamp(now()), "request_id": str(uuid.uuid4()), **call}
    log.append(home, common | {"prompt_chars": len(prompt)} | log.text("prompt", prompt))
    log.append(home, common | {"duration_ms": 0} | log.fault(fault))


def remove_events(job: JobRecord, log: LogSettings) -> None:
    """Delete a purged job's log lines, which may quote its prompt, answer or output."""
    ids = [request_id(job, run).encode() for run in range(len(job.runs))]
    first = f"mcp-{timestamp(job.created_at)[:10]}"
    for path in [each for each in Path(log.folder).glob("mcp-*.jsonl") if each.name >= first]:
        with locked(path), open(path, "r+b") as file:  # in place, as writers lock this very file
            lines = file.readlines()
            kept = [line for line in lines if not any(each in line for each in ids)]
            if len(kept) < len(lines):
                file.seek(0)
                file.writelines(kept)
                file.truncate()
