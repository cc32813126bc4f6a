"""Listing the agents, and choosing one."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from orchestrator.agents import BUILT_IN, Agent, find_agent
from orchestrator.agents.events import JsonObject, read_file
from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Access, AgentInfo, AgentList
from orchestrator.jobs.settings import Settings
from sandbox.confinement.back_ends import probe

_MODEL = re.compile(r"[A-Za-z0-9][\w.:/@\[\]-]{0,127}")
_NPM_PACKAGE = re.compile(r".*/node_modules/(@[^/]+/)?[^/]+")
_VERSION = re.compile(r"\d+\.\d+[\w.+-]*", re.ASCII)


def _names(settings: Settings) -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *settings.agents]))


def known_agent(settings: Settings, name: str) -> Agent:
    agent = find_agent(name, settings.agents)
    if agent is None:
        raise SidebranchError(
            "AGENT_NOT_FOUND",
            f"There is no agent {name[:100]!r}. Use one of {', '.join(_names(settings))},"
            " or add it under [agents] in the user's config.",
        )
    return agent


def require_installed(agent: Agent) -> None:
    if shutil.which(agent.executable) is None:
        message = f"{agent.executable} is not on PATH. {agent.install_hint}"
        raise SidebranchError("AGENT_NOT_FOUND", message)


def require_read_guard(agent: Agent, access: Access, confined: bool) -> None:
    if access == "read" and not (confined or agent.enforces_read):
        raise SidebranchError(
            "ACCESS_DENIED",
            f'{agent.name} does not enforce access "read" without confinement. Use codex, claude or'
            ' gemini, ask for "edit", or see `sidebranch doctor` on confinement.',
        )


def choose_agent(settings: Settings, choice: str | None) -> tuple[Agent, str | None]:
    """Return the agent and model that `agent` or `agent:model` names, or the default agent."""
    if choice is None:
        choice = settings.default_agent or _first_installed()
    name, _, model = choice.partition(":")
    if model and not _MODEL.fullmatch(model):
        message = f"{model[:100]!r} is not a model name. Write the agent like codex:gpt-5."
        raise SidebranchError("INVALID_ARGUMENT", message)
    return known_agent(settings, name), model or None


def _first_installed() -> str:
    clis = [agent for agent in BUILT_IN.values() if not agent.is_command]
    for agent in clis:
        if shutil.which(agent.executable):
            return agent.name
    hints = " ".join(f"{agent.name}: {agent.install_hint}" for agent in clis[:3])
    message = f"No coding CLI is on PATH. {hints} `sidebranch doctor` names the others."
    raise SidebranchError("AGENT_NOT_FOUND", message)


def _version(agent: Agent) -> str | None:
    # Some CLIs take seconds to print their version, so try npm's record first.
    program = os.path.realpath(shutil.which(agent.executable) or "")
    if package := _NPM_PACKAGE.match(program):
        record = JsonObject.parse(read_file(Path(package[0], "package.json")))
        if found := _VERSION.match(record.text("version")):
            return found[0]
    with suppress(OSError, subprocess.TimeoutExpired):
        result = subprocess.run(
            [agent.executable, "--version"], input=b"", capture_output=True, cwd="/", timeout=20
        )
        if found := _VERSION.search(result.stdout.decode(errors="replace")):
            return found[0]
    return None


def describe_agents(context: Context) -> list[AgentInfo]:
    """Describe every known agent, including those that are not installed."""
    settings = context.settings
    confined = settings.confinement != "off" and probe() is None

    def describe(name: str) -> AgentInfo:
        agent = known_agent(settings, name)
        installed = shutil.which(agent.executable) is not None
        # The user's own command may not know the flag.
        has_version = installed and not agent.is_command and name not in settings.agents
        fault = agent.sandbox_fault() if installed and not confined else None
        return AgentInfo(
            name=name,
            available=installed,
            version=_version(agent) if has_version else None,
            can_run_commands=agent.can_run_commands("edit", confined) and not fault,
            problem=fault,
        )

    with ThreadPoolExecutor() as pool:
        return list(pool.map(describe, _names(settings)))


def list_agents(context: Context) -> AgentList:
    return AgentList(agents=describe_agents(context))
