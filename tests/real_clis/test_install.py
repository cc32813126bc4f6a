"""`sidebranch install` on the real CLIs."""

import json
import os
import subprocess
import tomllib

from tests.cli.support import as_json

DAY = 24 * 3600
# Each runs unattended, waits for its servers even on a busy machine, and is told nothing of ours.
CLIENTS = {
    "codex": [
        *("codex", "exec", "--dangerously-bypass-approvals-and-sandbox"),
        *("-c", "mcp_optional_startup_grace_ms=60000", "-"),
    ],
    "claude": [
        *("env", "MCP_CONNECTION_NONBLOCKING=false", "MCP_CONNECT_TIMEOUT_MS=60000"),
        *("claude", "-p", "--allowedTools", "mcp__sidebranch"),
    ],
    "gemini": ["gemini", "--skip-trust", "--approval-mode", "yolo"],
}
FILES = {"codex": ".codex/config.toml", "claude": ".claude.json", "gemini": ".gemini/settings.json"}


def timeout_seconds(agent, config):
    if agent == "codex":
        return tomllib.loads(config)["mcp_servers"]["sidebranch"]["tool_timeout_sec"]
    return json.loads(config)["mcpServers"]["sidebranch"]["timeout"] / 1000


def test_the_client_then_starts_jobs_that_have_the_users_keys(world, agent):
    for _ in range(2):
        assert as_json(world, "install", agent)["client"] == agent
    config = world.read(FILES[agent], cwd=world.home)
    assert timeout_seconds(agent, config) > DAY
    assert os.environ["ANTHROPIC_API_KEY"] not in config

    call = {"prompt": "printenv ANTHROPIC_API_KEY", "agent": "shell", "name": "key"}
    result = subprocess.run(
        CLIENTS[agent],
        input=f"Task:\nCALL: start_job {json.dumps(call)}\nSAY: {{{{result}}}}\n",
        cwd=world.repo,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "key" in result.stdout, (result.stdout, result.stderr)
    assert world.wait("key").summary.strip() == os.environ["ANTHROPIC_API_KEY"]
