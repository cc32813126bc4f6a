"""What each agent CLI needs on its command line, and what its output means."""

from collections.abc import Mapping

from orchestrator.agents.acp import ACP_AGENTS, own_acp_agent
from orchestrator.agents.agy import Agy
from orchestrator.agents.base import Agent, AgentState, Failure, Invocation, Reader, Report, Request
from orchestrator.agents.claude import Claude
from orchestrator.agents.codex import Codex
from orchestrator.agents.gemini import Gemini
from orchestrator.agents.shell import Custom, Shell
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
    """The user's own definition of a name wins over ours."""
    own = custom.get(name)
    if own and own.command:
        return Custom(name, own.command)
    return own_acp_agent(name, own.acp) if own and own.acp else BUILT_IN.get(name)
