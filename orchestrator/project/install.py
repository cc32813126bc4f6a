"""Registering the MCP server with a client, through the client's own command."""

import json
import os
import subprocess
from pathlib import Path

import tomlkit

from orchestrator.agents import BUILT_IN
from orchestrator.agents.catalog import require_installed
from orchestrator.errors import SidebranchError
from orchestrator.jobs.limits import TIMEOUT_SECONDS
from orchestrator.jobs.models import Model
from sandbox.system.paths import write_atomically
from sandbox.system.process import python_command

NAME = "sidebranch"
_TOOL_SECONDS = TIMEOUT_SECONDS + 600  # a blocking tool lasts as long as its job
_COMMAND_SECONDS = 120


class Installed(Model):
    client: str
    command: list[str]
    tool_timeout_seconds: int


def install_in(client: str, *, lean: bool) -> Installed:
    """Register the MCP server with `client`, replacing any earlier entry."""
    require_installed(BUILT_IN[client])
    # By absolute path: a client's PATH need not have our environment on it.
    server = python_command("orchestrator.cli", "serve", *["--lean"] * lean)
    server += ["--inherit-env"] * (client != "claude")  # the others filter what they hand down
    {"claude": _claude, "codex": _codex, "gemini": _gemini}[client](server)
    return Installed(client=client, command=server, tool_timeout_seconds=_TOOL_SECONDS)


def _run(*argv: str, may_fail: bool = False) -> None:
    try:
        result = subprocess.run(argv, input=b"", capture_output=True, timeout=_COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        fault = f"no answer within {_COMMAND_SECONDS} s"
    else:
        if result.returncode == 0 or may_fail:
            return
        fault = (result.stderr or result.stdout).decode(errors="replace").strip()[-1000:]
    message = f"`{' '.join(argv[:3])}` failed: {fault}\nFix that, then install again."
    raise SidebranchError("AGENT_FAILED", message)


def _claude(server: list[str]) -> None:
    entry = {"command": server[0], "args": server[1:], "timeout": _TOOL_SECONDS * 1000}
    _run("claude", "mcp", "remove", "--scope", "user", NAME, may_fail=True)
    as_json = json.dumps({"type": "stdio"} | entry)
    _run("claude", "mcp", "add-json", "--scope", "user", NAME, as_json)


def _gemini(server: list[str]) -> None:
    options = ("--scope=user", f"--timeout={_TOOL_SECONDS * 1000}")
    _run("gemini", "mcp", "add", *options, NAME, server[0], "--", *server[1:])


def _codex(server: list[str]) -> None:
    """Register with codex, then edit its config: `mcp add` can't set a time-out or variables."""
    _run("codex", "mcp", "add", NAME, "--", *server)
    folder = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    path = (folder / "config.toml").resolve()
    # The names, never the values, for a system on which the server can't read codex's variables.
    wanted = {"tool_timeout_sec": _TOOL_SECONDS, "env_vars": sorted(os.environ)}
    document = tomlkit.parse(path.read_bytes().decode())
    for key, value in wanted.items():
        document["mcp_servers"][NAME].setdefault(key, value)
    mode = path.stat().st_mode
    write_atomically(path, document.as_string().encode())
    path.chmod(mode)
