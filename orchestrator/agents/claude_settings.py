"""What claude knows of the user's checkout, and would not find from a job's worktree."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agents.base import Request
from orchestrator.agents.events import Event, read_file
from orchestrator.agents.own_folder import home
from orchestrator.jobs.home import write_private

_LOCAL = ".claude/settings.local.json"
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_FROM_PROJECT_ROOT = re.compile(r"^(Read|Edit|Write)\(/(?!/)")


def own_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")


def settings_options(request: Request, *, with_servers: bool) -> Iterator[str]:
    """As files, since settings may hold keys, and where the job can't change its own rules."""
    if not request.handouts:
        return
    project = _project_entry(request)
    servers = {
        name: server
        for name, server in project["mcpServers"].fields.items()
        if with_servers and name not in project.texts("disabledMcpServers")
    }
    files = {
        "settings": _settings(request, project),
        "mcp-config": servers and {"mcpServers": servers},
    }
    for name, content in files.items():
        if content:
            path = request.handouts / f"claude-{name}.json"
            write_private(path, json.dumps(content))
            yield f"--{name}={path}"


def _project_entry(request: Request) -> Event:
    """What `claude mcp add --scope local` and `/mcp` have stored for the repository."""
    folder = Path(request.env.get("CLAUDE_CONFIG_DIR") or home(request.env))
    projects = Event.parse(read_file(folder / ".claude.json"))["projects"]
    return next(filter(None, (projects[str(each)] for each in request.checkouts[::-1])), Event())


def _settings(request: Request, project: Event) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for folder in dict.fromkeys(request.users_folders[::-1]):
        _add(settings, Event.parse(read_file(folder / _LOCAL)).fields)
    switched_off = {
        "disabledMcpjsonServers": project.texts("disabledMcpjsonServers"),
        "deniedMcpServers": [{"serverName": each} for each in project.texts("disabledMcpServers")],
    }
    _add(settings, {key: each for key, each in switched_off.items() if each})
    for kind in ("allow", "ask", "deny"):
        # In a file given on the command line, "/" would mean that file's own folder.
        if rules := Event(settings)["permissions"].texts(kind):
            settings["permissions"][kind] = [
                _FROM_PROJECT_ROOT.sub(lambda tool: f"{tool[1]}(/{request.cwd}/", rule)
                for rule in rules
            ]
    if request.access == "read" and not request.confined:
        # A rule to ask outranks a rule to allow, and there is nobody to ask.
        commands = [rule for rule in _allowed(request, settings) if rule.startswith("Bash")]
        guards = {"permissions": {"ask": commands}, "sandbox": {"autoAllowBashIfSandboxed": False}}
        _add(settings, guards)
    return settings


def _allowed(request: Request, local: dict[str, Any]) -> Iterator[str]:
    paths = [
        own_folder(request.env) / "settings.json",
        *(each for folder in _MANAGED for each in folder.glob("managed-settings*/*.json")),
        *(folder / "managed-settings.json" for folder in _MANAGED),
        *(
            folder / name
            for folder in (request.cwd, request.worktree, *request.checkouts)
            for name in (".claude/settings.json", _LOCAL)
        ),
    ]
    for settings in (Event(local), *(Event.parse(read_file(path)) for path in paths)):
        yield from settings["permissions"].texts("allow")


def _add(settings: dict[str, Any], more: Mapping[str, Any]) -> None:
    """As claude merges its files: tables and lists add up."""
    for key, value in more.items():
        before = settings.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            _add(before, value)
        elif isinstance(before, list) and isinstance(value, list):
            before += [each for each in value if each not in before]
        else:
            settings[key] = value
