"""The agent CLIs: the command line that each needs, and the meaning of its output."""

import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.agents.acp.entries import ACP_AGENTS, configured_acp_agent
from orchestrator.agents.agy import Agy
from orchestrator.agents.base import Agent, AgentState, Failure, Invocation, Reader, Report, Request
from orchestrator.agents.claude import Claude
from orchestrator.agents.codex import Codex
from orchestrator.agents.gemini import Gemini
from orchestrator.agents.shell import CustomCommand, Shell
from orchestrator.jobs.settings import CustomAgent

__all__ = [
    "BUILT_IN",
    "Agent",
    "AgentState",
    "Failure",
    "Invocation",
    "Reader",
    "Report",
    "Request",
    "find_agent",
]

# The default agent is the first of these that is installed.
BUILT_IN: dict[str, Agent] = {
    agent.name: agent for agent in (Codex(), Claude(), Gemini(), Agy(), *ACP_AGENTS, Shell())
}


def find_agent(name: str, custom: Mapping[str, CustomAgent]) -> Agent | None:
    """Return the agent with this name. One in the user's config replaces a built-in one."""
    if not (own := custom.get(name)):
        return BUILT_IN.get(name)
    agent = (
        CustomCommand(name, own.command)
        if own.command
        else configured_acp_agent(name, own.acp or ())
    )
    words = (*re.split(r"[\W_]", Path(agent.executable).name), name)  # as in claude-agent-acp
    named = (BUILT_IN[each] for each in words if each in BUILT_IN)
    agent.cli = next((each for each in named if not each.is_command), None)
    return agent
