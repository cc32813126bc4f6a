"""What each agent CLI needs on its command line, and what its output means."""

from collections.abc import Mapping, Sequence

from orchestrator.agents.agy import Agy
from orchestrator.agents.base import Agent, AgentState, Failure, Invocation, Reader, Report, Request
from orchestrator.agents.claude import Claude
from orchestrator.agents.codex import Codex
from orchestrator.agents.gemini import Gemini
from orchestrator.agents.shell import Custom, Shell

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
    agent.name: agent for agent in (Codex(), Claude(), Gemini(), Agy(), Shell())
}


def find_agent(name: str, custom: Mapping[str, Sequence[str]]) -> Agent | None:
    """The user's own definition of a name wins over ours."""
    return Custom(name, custom[name]) if name in custom else BUILT_IN.get(name)
