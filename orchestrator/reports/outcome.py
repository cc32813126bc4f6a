"""A job's texts and its ending, in the terms that the log and the ask tools share."""

import hashlib
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord

ASK_TOOLS = ("ask_codex", "ask_gemini")


class LoggedError(NamedTuple):
    """A job's failure as the log names it. Only `detail` may quote the agent or the prompt."""

    code: str
    headline: str
    detail: str = ""

    @property
    def message(self) -> str:
        return f"{self.headline}: {self.detail}" if self.detail else self.headline


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def without_unset(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def request_id(job: JobRecord, run: int = 0) -> str:
    """Return a UUID for a run, which is the same in every process."""
    seed = f"{job.id} {timestamp(job.created_at)} {run}".encode()
    return str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))


def _read(path: Path, otherwise: str, chars: int = -1) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            return file.read(chars)
    except FileNotFoundError:
        return otherwise  # purged, or never written


def whole_prompt(home: Home, job: JobRecord, run: int = 0) -> str:
    return _read(home.job_files(job.id).prompt(run), job.prompt)


def whole_summary(home: Home, job: JobRecord, chars: int = -1) -> str:
    return _read(home.job_files(job.id).summary(len(job.runs) - 1), job.run.summary or "", chars)


def timeout_ms(job: JobRecord) -> int:
    return round(job.run.timeout_seconds * 1000)


def find_fault(job: JobRecord) -> LoggedError | None:
    """Return why a settled job did not complete, or None if it did or has not settled."""
    if not job.settled or job.status == "completed":
        return None
    run, cli = job.run, job.run.agent
    code, cause = (run.error.code, run.error.message) if run.error else ("AGENT_FAILED", "")
    if job.status == "killed":
        return LoggedError("KILLED", f"killed by user with {job.stop_signal or 'SIGTERM'}")
    if job.status == "timeout":
        return LoggedError("CLI_TIMEOUT", f"{cli} timed out after {timeout_ms(job)}ms")
    if job.status == "interrupted":
        return LoggedError("INTERRUPTED", f"{cli} was interrupted: the process that ran it died")
    if code == "CLI_OUTPUT_LIMIT_EXCEEDED":
        return LoggedError(
            code, f"{cli} output exceeded MCP_MAX_OUTPUT_BYTES={job.output_limit} bytes"
        )
    if code == "AGENT_NOT_FOUND":
        return LoggedError("CLI_NOT_FOUND", f"{cli} failed to start", cause)
    if code == "AGENT_FAILED" and run.exit_code is None:
        headline = f"{cli} failed to start"
        return LoggedError("CLI_SPAWN_ERROR", headline, cause.removeprefix(f"{headline}: "))
    if code in ("AGENT_FAILED", "AUTH_FAILED", "RATE_LIMITED") and run.exit_code:
        # A CLI that streams JSON reports a refused login there, not on stderr.
        texts = [cause if code != "AGENT_FAILED" else "", run.stderr_tail.strip()]
        detail = "\n".join(filter(None, texts)) or "no stderr"
        return LoggedError("CLI_NON_ZERO_EXIT", f"{cli} exited with code {run.exit_code}", detail)
    return LoggedError(code, f"{cli} failed", cause)
