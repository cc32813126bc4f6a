"""`sidebranch install` on the real CLIs."""

import json
import os
import subprocess
import tomllib

from tests.cli.support import as_json
from tests.support.real_clis import requests_with, script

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


def test_the_client_then_starts_jobs_that_have_all_that_the_user_exports(world, agent, monkeypatch):
    for _ in range(2):
        assert as_json(world, "install", agent)["client"] == agent
    config = world.read(FILES[agent], cwd=world.home)
    assert timeout_seconds(agent, config) > DAY
    assert os.environ["ANTHROPIC_API_KEY"] not in config

    names = ("AZURE_OPENAI_API_KEY", "AWS_PROFILE", "JAVA_HOME", "ANY_NAME", "OWN_TOKEN")
    for name in names:  # after the installation
        monkeypatch.setenv(name, f"made up for {name}")
    call = {"prompt": f"printenv {' '.join(names)}", "agent": "shell", "name": "key"}
    result = subprocess.run(
        CLIENTS[agent],
        input=f"Task:\nCALL: start_job {json.dumps(call)}\nSAY: {{{{result}}}}\n",
        cwd=world.repo,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "key" in result.stdout, (result.stdout, result.stderr)
    assert world.wait("key").summary.splitlines() == [os.environ[name] for name in names]


def test_claude_lands_a_plan_in_three_calls_through_the_lean_server(world):
    world.commit(
        {"style": ""}, "docs(app): follow the house style\n\nSigned-off-by: A <a@b.invalid>"
    )
    as_json(world, "install", "claude", "--lean")
    work = "Do:\nWRITE: api.txt x\nSAY: Done.<commit-message>feat(app): add it</commit-message>"
    tasks = [
        {"name": "api", "prompt": work, "agent": "codex"},
        {"name": "use", "prompt": "cp api.txt use.txt", "after": ["api"]},
    ]
    calls = {
        "start_jobs": {"tasks": tasks, "agent": "shell"},
        "await_jobs": {"with_review": True, "timeout_seconds": 200},
        "merge_jobs": {"job_ids": ["use", "api"]},
    }
    directives = (f"CALL: {tool} {json.dumps(arguments)}" for tool, arguments in calls.items())
    result = subprocess.run(
        CLIENTS["claude"],
        input=script(*directives, "SAY: {{result}}"),
        cwd=world.repo,
        capture_output=True,
        text=True,
    )
    assert result.stdout.count('"commit"') == 2, (result.stdout, result.stderr)
    assert result.stdout.count("operation_id") == 3  # each job's, and the batch's
    assert world.git("log", "-2", "--format=%s") == "cp api.txt use.txt\nfeat(app): add it"
    assert world.job("api").summary == "Done."
    [*_, last] = map(json.dumps, requests_with("+++ b/use.txt"))
    assert "ask_codex" not in last and "base_commit" not in last
    [asked, *_] = map(json.dumps, requests_with("> docs(app): follow the house style"))
    assert "a@b.invalid" not in asked
