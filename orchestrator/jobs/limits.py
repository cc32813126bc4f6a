"""The limits on what a caller may ask for, and the rule that a job may not start jobs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home, default_home
from orchestrator.jobs.models import Access
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.spending import spent_today
from orchestrator.jobs.store import Store

PROMPT_BYTES = 4 << 20
UNSETTLED_JOBS = 256
TIMEOUT_SECONDS = 24 * 3600
MOST_LISTED = 64
_COMMAND_CHARS = 10_000
_LEVELS = ("read", "edit", "full")


def positive_variable(name: str) -> int | None:
    """Return a variable's number, or None if it is not positive, as codex-gemini-mcp does."""
    with suppress(ValueError, OverflowError):
        return max(int(float(os.environ.get(name, ""))), 0) or None
    return None


def check_prompt(prompt: str) -> None:
    if len(prompt) > PROMPT_BYTES or len(prompt.encode(errors="replace")) > PROMPT_BYTES:
        message = "The prompt is over the limit of 4 MiB. Put long material in a file, and name it."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    if not prompt.strip():
        raise SidebranchError("INVALID_ARGUMENT", "prompt is blank. Say what the agent should do.")


def check_entries(name: str, entries: Sequence[str] | None) -> None:
    if len(entries or ()) > MOST_LISTED:
        message = f"{name} is over the limit of {MOST_LISTED} entries. Give fewer."
        raise SidebranchError("LIMIT_EXCEEDED", message)


def check_commands(commands: Sequence[str], name: str = "each of checks") -> None:
    check_entries("checks", commands)
    if not all(0 < len(each.strip()) <= _COMMAND_CHARS for each in commands):
        message = f"{name.capitalize()} must be a command of 1 to {_COMMAND_CHARS} characters."
        raise SidebranchError("INVALID_ARGUMENT", message)


def command_runs(job: JobRecord) -> SidebranchError:
    step = NextStep("Let it end, or stop it with {kill}.")
    return SidebranchError(
        "JOB_RUNNING", f"A command runs in the worktree of job {job.label}.", step
    )


def check_timeout(seconds: float, name: str = "timeout_seconds") -> None:
    if seconds > TIMEOUT_SECONDS:
        message = f"{name} is over the limit of 24 hours. Give at most {TIMEOUT_SECONDS}."
        raise SidebranchError("LIMIT_EXCEEDED", message)


def check_room(store: Store, new_jobs: int) -> None:
    if len(store.unsettled_ids()) + new_jobs > UNSETTLED_JOBS:
        message = f"The limit is {UNSETTLED_JOBS} unsettled jobs. Wait for some, or kill some."
        raise SidebranchError("LIMIT_EXCEEDED", message)


def check_access(context: Context, access: Access, *, runs_callers_commands: bool) -> None:
    most = context.settings.max_access
    if _LEVELS.index(access) > _LEVELS.index(most):
        fault = f'access "{access}" is above it. Ask for "{most}"'
    elif runs_callers_commands and context.front_end == "mcp" and most != "full":
        fault = (
            "below full, MCP callers can run no commands of their own:"
            " no shell agent, setup, checks or run_in_job. Do without"
        )
    else:
        return
    message = f'The user\'s config has max_access = "{most}": {fault}, or have the user raise it.'
    raise SidebranchError("ACCESS_DENIED", message)


def check_accept(context: Context, codes: Sequence[str] | None) -> None:
    if codes and context.front_end == "mcp" and (most := context.settings.max_access) != "full":
        cause = f'The user\'s config has max_access = "{most}", so MCP callers can accept nothing.'
        raise SidebranchError("ACCESS_DENIED", f"{cause} Ask the user to do it with --accept.")


def check_daily_budget(context: Context) -> None:
    budget = context.settings.daily_budget_usd
    if budget is not None and (spent := spent_today(context.store)) >= budget:
        raise SidebranchError(
            "BUDGET_EXCEEDED",
            f"Today's jobs cost ${spent:.2f}, and daily_budget_usd is {budget:g}."
            " Raise it in the user's config, or wait until tomorrow.",
        )


_MARKER = "SIDEBRANCH_JOB_HOMES"


def marker(home: Home) -> dict[str, str]:
    """Return the variable that marks a job, with each home that a server inside it could use."""
    homes = (home.root, default_home(), Path.home() / ".local/state/sidebranch")
    return {_MARKER: os.pathsep.join(str(path.resolve()) for path in homes)}


@cache
def _ancestors_marker() -> str:
    # codex clears the environment of its MCP servers, but still has the marker itself.
    import psutil

    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error):
            if found := ancestor.environ().get(_MARKER):
                return found
    return ""


def is_inside_job(home: Home) -> bool:
    """Return whether we run in a job of this home. A job's test suite may have its own home."""
    return str(home.root) in (os.environ.get(_MARKER) or _ancestors_marker()).split(os.pathsep)


def refuse_inside_job(home: Home) -> None:
    if is_inside_job(home):
        raise SidebranchError(
            "ACCESS_DENIED",
            "A job can't start, change or decide jobs. Do the work here, and say in your final"
            " message what else is needed.",
        )
