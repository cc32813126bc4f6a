"""The hosts that each CLI needs for its model and its login. A private network leaves them open."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from orchestrator.agents.base import Agent
from orchestrator.agents.events import read_file
from orchestrator.agents.own_folder import cli_folder


class _Endpoints(NamedTuple):
    hosts: tuple[str, ...]
    variables: tuple[str, ...]  # prefixes of the variables that may hold another address
    settings: tuple[str, ...] = ()  # files that may, as "FOLDER_VARIABLE|default folder/file"


_OPENAI = ("api.openai.com", "chatgpt.com", "auth.openai.com")
_ANTHROPIC = ("api.anthropic.com", "platform.claude.com", "claude.ai")
_VERTEX = ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "oauth2.googleapis.com")
_GOOGLE = (
    *("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "www.googleapis.com"),
    *_VERTEX,
)
_COPILOT = ("*.githubcopilot.com", "api.github.com")
_GEMINI = _Endpoints(
    _GOOGLE, ("GOOGLE_", "GEMINI_", "CODE_ASSIST_"), ("GEMINI_CLI_HOME|./.gemini/.env",)
)
_ENDPOINTS = {
    "codex": _Endpoints(_OPENAI, ("OPENAI_", "CODEX_"), ("CODEX_HOME|.codex/config.toml",)),
    "claude": _Endpoints(_ANTHROPIC, ("ANTHROPIC_",), ("CLAUDE_CONFIG_DIR|.claude/settings.json",)),
    "gemini": _GEMINI,
    "agy": _GEMINI,
    "opencode": _Endpoints(
        ("opencode.ai", "*.opencode.ai", "models.dev", "openrouter.ai", *_OPENAI, *_ANTHROPIC),
        ("OPENCODE_", "OPENAI_", "ANTHROPIC_"),
        tuple(f"XDG_CONFIG_HOME|.config/opencode/opencode.{each}" for each in ("json", "jsonc")),
    ),
    "copilot": _Endpoints(_COPILOT, ("COPILOT_",)),
    "qwen": _Endpoints(
        ("chat.qwen.ai", "portal.qwen.ai", "dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"),
        ("OPENAI_", "QWEN_"),
        ("QWEN_HOME|.qwen/settings.json", "QWEN_HOME|.qwen/.env"),
    ),
    "kimi": _Endpoints(
        ("api.kimi.com", "auth.kimi.com", "api.moonshot.ai", "api.moonshot.cn"),
        ("KIMI_",),
        ("KIMI_CODE_HOME|.kimi-code/config.toml",),
    ),
}
_ADDRESS = re.compile(
    r"""^(?!\s*(?:#|//)).*?(?:base_?url|endpoint)\\?["']?\s*[:=]\s*["']?(https?://[^\s"',]+)""",
    re.IGNORECASE | re.MULTILINE,
)


def required_hosts(agent: Agent, env: Mapping[str, str]) -> list[tuple[str, int | None]]:
    """Return the hosts that the agent needs, with a port where the user configured a URL."""
    if not (endpoints := _ENDPOINTS.get(agent.name) or _ENDPOINTS.get(Path(agent.executable).name)):
        return []
    lines = [
        f"{name}={value}" for name, value in env.items() if name.startswith(endpoints.variables)
    ]
    settings = "\n".join(_read_settings(each, env) for each in endpoints.settings)
    hosts: list[tuple[str, int | None]] = [(each, None) for each in endpoints.hosts]
    if agent.name == "claude":
        hosts += ((each, None) for each in _claude_cloud_hosts(env, settings))
    # One setting to a line, also where JSON has several.
    for address in _ADDRESS.findall(re.sub(r'",(?=\s*")|\{', "\n", "\n".join([*lines, settings]))):
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.hostname:
                hosts.append(
                    (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
                )
    return hosts


def _read_settings(location: str, env: Mapping[str, str]) -> str:
    variable, _, path = location.partition("|")
    default, _, name = path.partition("/")
    return read_file(cli_folder(env, variable, default) / name).decode(errors="replace")


def _claude_cloud_hosts(env: Mapping[str, str], settings: str) -> Iterator[str]:
    def value(name: str) -> str:
        found = re.search(rf'"{name}"\s*:\s*"([\w-]+)"', settings)
        return found[1] if found else env.get(name, "")

    if value("CLAUDE_CODE_USE_VERTEX"):
        yield from _VERTEX
    if value("CLAUDE_CODE_USE_BEDROCK"):
        region = value("AWS_REGION") or value("AWS_DEFAULT_REGION") or "us-east-1"
        for service in ("bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso"):
            yield f"{service}.{region}.amazonaws.com"
