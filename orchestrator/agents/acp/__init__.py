"""The agents that speak the Agent Client Protocol: one client, and an entry for each."""

from orchestrator.agents.acp.entries import ACP_AGENTS, own_acp_agent

__all__ = ["ACP_AGENTS", "own_acp_agent"]
