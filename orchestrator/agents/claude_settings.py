"""Carrying claude's settings for the user's checkout over to a job's worktree."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.agents.base import Request
from orchestrator.agents.events import JsonObject, read_file
from orchestrator.agents.own_folder import cli_folder
from orchestrator.jobs.home import write_private

_LOCAL = ".claude/settings.local.json"
_MANAGED = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_FROM_PROJECT_ROOT = re.compile(r"^(Read|Edit|Write)\(/(?!/)")


def claude_folder(env: Mapping[str, str]) -> Path:
    return cli_folder(env, "CLAUDE_CONFIG_DIR", ".claude")


def settings_options(request: Request, *, with_servers: bool) -> Iterator[str]:
    """Write the carried-over settings to files, and yield the options that name them.

    They are files because settings may hold keys, in a folder that the job can't write.
    """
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


def _project_entry(request: Request) -> JsonObject:
    """Return what `claude mcp add --scope local` and `/mcp` stored for the repository."""
    folder = cli_folder(request.env, "CLAUDE_CONFIG_DIR")
    projects = JsonObject.parse(read_file(folder / ".claude.json"))["projects"]
    return next(
        filter(None, (projects[str(each)] for each in request.checkouts[::-1])), JsonObject()
    )


def _settings(request: Request, project: JsonObject) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for folder in dict.fromkeys(request.users_folders[::-1]):
        _merge_settings(settings, JsonObject.parse(read_file(folder / _LOCAL)).fields)
    switched_off = {
        "disabledMcpjsonServers": project.texts("disabledMcpjsonServers"),
        "deniedMcpServers": [{"serverName": each} for each in project.texts("disabledMcpServers")],
    }
    _merge_settings(settings, {key: each for key, each in switched_off.items() if each})
    for kind in ("allow", "ask", "deny"):
        # In a file given on the command line, "/" would mean that file's own folder.
        if rules := JsonObject(settings)["permissions"].texts(kind):
            settings["permissions"][kind] = [
                _FROM_PROJECT_ROOT.sub(lambda tool: f"{tool[1]}(/{request.cwd}/", rule)
                for rule in rules
            ]
    if request.access == "read" and not request.confined:
        # A rule to ask outranks a rule to allow, and there is nobody to ask.
        commands = [rule for rule in _allow_rules(request, settings) if rule.startswith("Bash")]
        guards = {"permissions": {"ask": commands}, "sandbox": {"autoAllowBashIfSandboxed": False}}
        _merge_settings(settings, guards)
    return settings


def _allow_rules(request: Request, local: dict[str, Any]) -> Iterator[str]:
    """Yield the allow rules of every settings file that claude may read."""
    paths = [
        claude_folder(request.env) / "settings.json",
        *(each for folder in _MANAGED for each in folder.glob("managed-settings*/*.json")),
        *(folder / "managed-settings.json" for folder in _MANAGED),
        *(
            folder / name
            for folder in (request.cwd, request.worktree, *request.checkouts)
            for name in (".claude/settings.json", _LOCAL)
        ),
    ]
    for settings in (JsonObject(local), *(JsonObject.parse(read_file(path)) for path in paths)):
        yield from settings["permissions"].texts("allow")


def _merge_settings(settings: dict[str, Any], more: Mapping[str, Any]) -> None:
    """Merge `more` into `settings` as claude does: tables and lists are combined."""
    for key, value in more.items():
        before = settings.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge_settings(before, value)
        elif isinstance(before, list) and isinstance(value, list):
            before += [each for each in value if each not in before]
        else:
            settings[key] = value
