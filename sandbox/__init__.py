"""Git and processes. Knows nothing of jobs, agents or MCP."""
