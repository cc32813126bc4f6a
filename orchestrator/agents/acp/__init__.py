"""The agents that speak the Agent Client Protocol: one client, and an entry for each."""
