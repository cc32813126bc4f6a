"""Checking a request to start jobs, before anything is written."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.agents import Agent
from orchestrator.agents.catalog import choose_agent, require_installed, require_read_guard
from orchestrator.checkouts.admission import is_confined
from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs import limits
from orchestrator.jobs.commands import CONFIG_NAME, RepositoryCommands, is_trusted, read_commands
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import AdvisedProblem, JobRecord, problem
from orchestrator.jobs.requests import StartRequest
from orchestrator.starting.starting_point import ReviewSubject, find_subject, scratch_checkout
from sandbox.confinement.policy import Policy
from sandbox.git.repository import Checkout

_NAME_CHARS = 100
_AUTO_FIX_ATTEMPTS = 3
_SCHEMA_BYTES = 64 << 10
_TOTAL_BYTES = 100 << 20
_NO_FILES = [Path("/proc"), Path("/sys"), Path("/dev")]  # /proc shows keys in plain files


@dataclass(frozen=True)
class AdmittedRequest:
    """A request that has passed every check. `agents` has an agent and a model for each job."""

    request: StartRequest
    subject: ReviewSubject | None
    attachments: dict[str, Path]
    confined: bool
    agents: list[tuple[Agent, str | None]]
    checkout: Checkout
    commands: RepositoryCommands
    warnings: list[AdvisedProblem]


def admit(context: Context, request: StartRequest) -> AdmittedRequest:
    if subject := find_subject(context, request):
        request = subject.applied_to(request)
    _check_request(context, request)
    attachments = _find_attachments(context, request)
    confined = is_confined(context.settings)
    agents = [_admit_agent(context, request, choice, confined) for choice in request.agents]
    for choice in request.fallback or ():
        _admit_agent(context, request, choice, confined)
    if request.reviewer is not None:
        _admit_reviewer(context, request, confined)
    if subject:
        checkout = subject.checkout
    else:
        checkout = (
            scratch_checkout(context.home) if request.scratch else context.checkout(request.cwd)
        )
    commands, warnings = _repository_commands(context, request, checkout)
    return AdmittedRequest(
        request, subject, attachments, confined, agents, checkout, commands, warnings
    )


def _check_request(context: Context, request: StartRequest) -> None:
    limits.check_prompt(request.prompt)
    limits.check_timeout(request.timeout_seconds)
    has_commands = bool(request.checks or request.setup)
    limits.check_access(context, request.access, runs_callers_commands=has_commands)
    if request.scratch and request.auto_merge:
        message = "A scratch job has no branch to land on. Leave out auto_merge."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if request.scratch and request.runner == "cluster":
        message = "A scratch job has no remote to travel through. Run it locally."
        raise SidebranchError("INVALID_ARGUMENT", message)
    limits.check_entries("after", request.after)
    limits.check_entries("fallback", request.fallback)
    limits.check_entries("scope", request.scope)
    if not all(re.fullmatch(r"[^\s#].{0,999}", each) for each in request.scope or ()):
        message = "Each of scope must be one gitignore pattern, such as src/ or *.md."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if len(request.name or "") > _NAME_CHARS:
        message = f"name is over the limit of {_NAME_CHARS} characters. Give a shorter one."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    limits.check_commands(request.checks or ())
    limits.check_commands([] if request.setup is None else [request.setup], "setup")
    if request.answer_schema is not None and request.reviews is None:
        _check_answer_schema(request.answer_schema)


def _check_answer_schema(schema: dict[str, Any]) -> None:
    from orchestrator.runs.fitting import DEPTH, is_too_deep
    from orchestrator.runs.schema import fault_in_schema

    try:
        size = 0 if is_too_deep(schema) else len(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError) as error:
        fault: str | None = str(error)
    else:
        if not 0 < size <= _SCHEMA_BYTES:
            message = f"answer_schema is over the limit of 64 KiB or {DEPTH} levels. Simplify it."
            raise SidebranchError("LIMIT_EXCEEDED", message)
        fault = fault_in_schema(schema)
    if fault:
        message = f"answer_schema is no valid JSON Schema: {fault}. Correct that and call again."
        raise SidebranchError("INVALID_ARGUMENT", message)


def _admit_agent(
    context: Context, request: StartRequest, choice: str | None, confined: bool
) -> tuple[Agent, str | None]:
    agent, model = choose_agent(context.settings, choice)
    if agent.name == "shell":
        limits.check_access(context, request.access, runs_callers_commands=True)
    else:
        limits.check_daily_budget(context)
    if request.runner == "local":
        require_installed(agent)
        require_read_guard(agent, request.access, confined)
    # What the call says wins over the default agent's model.
    return agent, (model or request.model) if choice else (request.model or model)


def _admit_reviewer(context: Context, request: StartRequest, confined: bool) -> None:
    agent, _ = _admit_agent(context, replace(request, access="read"), request.reviewer, confined)
    if agent.name == "shell":
        message = (
            "reviewer: shell has no script to run. Name an agent, or give the script in checks."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)


def fix_attempts(request: StartRequest, agent: Agent) -> int:
    """Return the given number, or else enough for a job that lands by itself to get there."""
    if request.fix_attempts is not None:
        return request.fix_attempts
    # The shell could only run its command again, which may do harm.
    can_repair = agent.name != "shell" and request.access != "read"
    return _AUTO_FIX_ATTEMPTS if request.auto_merge and can_repair else 0


def check_auto_merge(job: JobRecord) -> None:
    if job.auto_merge and job.target is None:
        message = "auto_merge needs a branch to land on. Name one in target."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.auto_merge and not job.check_commands:
        message = (
            "auto_merge needs at least one check, since nobody reviews what lands."
            f" Give checks, or add some to {CONFIG_NAME} with `sidebranch init`."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)


def ignored_arguments(
    request: StartRequest, job: JobRecord, agent: Agent, agents: list[tuple[Agent, str | None]]
) -> Iterator[str]:
    if request.model and all(model != request.model for _, model in agents):
        yield f"model, since the agent was given with its own, {job.run.model}"
    given = {
        "model": job.run.model,
        "reasoning_effort": job.reasoning_effort,
        "max_cost_usd": None if job.reviewer else job.max_cost_usd,
    }
    if unknown := [name for name, value in given.items() if value and name in agent.ignores]:
        yield f"{' and '.join(unknown)}, which {agent.name} does not take"
    if job.fix_attempts and not (job.check_commands or job.reviewer):
        yield "fix_attempts, since the job has no checks"
    if job.reviewer and job.access == "read":
        yield "reviewer, since a read job changes nothing"
    if request.auto_merge and job.access == "read":
        yield "auto_merge, since a read job changes nothing"
    if request.wait_for_limit and job.runner == "cluster":
        yield "wait_for_limit, which does not work on the cluster"
    if request.scratch and request.cwd and request.origin.tool == "start_job":
        yield "cwd, since a scratch job has no repository"


def _repository_commands(
    context: Context, request: StartRequest, checkout: Checkout
) -> tuple[RepositoryCommands, list[AdvisedProblem]]:
    commands = read_commands(checkout)
    if is_trusted(context.store, checkout.repository, commands):
        return commands, []
    fault = f"The commands in {checkout.root}/{CONFIG_NAME} are new or changed"
    step = "A person must read them: run `sidebranch trust` there."
    if request.skip_untrusted or request.access == "read":
        warning = problem("CONFIG_NOT_TRUSTED", f"{fault}, so none ran. {step}")
        return RepositoryCommands(), [warning]
    raise SidebranchError("CONFIG_NOT_TRUSTED", f"{fault}. {step}")


def _find_attachments(context: Context, request: StartRequest) -> dict[str, Path]:
    """Return the attachments' real paths, by the names that the agent will see."""
    if not request.attachments:
        return {}
    if request.runner == "cluster":
        message = (
            "attachments do not work on the cluster, where files travel as commits."
            " Run the job locally, or put their text in the prompt."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)
    limits.check_entries("attachments", request.attachments)
    found: dict[str, Path] = {}
    rules = Policy(hidden=(context.home.root,)).rules()
    hidden = [path for path, rule in rules.items() if rule.kind == "hidden"] + _NO_FILES
    for given in dict.fromkeys(request.attachments):
        path = context.folder(request.cwd) / os.path.expanduser(given)
        real = Path(os.path.realpath(path))
        _check_attachment(context, path, real, hidden)
        # Some CLIs split an argument at a comma, or end a mention at a quote.
        name = re.sub(r"[^\w.-]", "_", readable(path.name))[-60:]
        while name.lower() in map(str.lower, found):
            name = f"{len(found) + 1}-{name}"
        found[name] = real
    if sum(path.stat().st_size for path in found.values()) > _TOTAL_BYTES:
        message = "attachments are over the limit of 100 MiB in all. Give the parts that matter."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    return found


def _check_attachment(context: Context, path: Path, real: Path, hidden: list[Path]) -> None:
    named = f"attachments: {str(path)[:300]}"
    in_worktree = real.is_relative_to(context.worktree_root)  # which may be in the state folder
    for place in hidden:
        if real.is_relative_to(place) and not (in_worktree and place == context.home.root):
            message = f"{named} is in {place}, which jobs may not read. Leave it out."
            raise SidebranchError("ACCESS_DENIED", message)
    if not os.path.isfile(real):
        fault = "is not a plain file" if os.path.exists(real) else "does not exist"
        raise SidebranchError("INVALID_ARGUMENT", f"{named} {fault}. Name a file.")
    if not os.access(real, os.R_OK):
        raise SidebranchError("INVALID_ARGUMENT", f"{named} can't be read. Make it readable.")
