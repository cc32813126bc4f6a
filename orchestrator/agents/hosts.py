"""The hosts that each CLI needs for its model and its login. A private network leaves them open."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from orchestrator.agents.base import Agent


class _Needs(NamedTuple):
    hosts: tuple[str, ...]
    variables: tuple[str, ...]  # how the names begin of those that may hold another address
    settings: tuple[str, ...] = ()  # files that may; "VARIABLE|default" starts with a folder


_OPENAI = ("api.openai.com", "chatgpt.com", "auth.openai.com")
_ANTHROPIC = ("api.anthropic.com", "platform.claude.com", "claude.ai")
_VERTEX = ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "oauth2.googleapis.com")
_GOOGLE = (
    *("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "www.googleapis.com"),
    *_VERTEX,
)
_COPILOT = ("*.githubcopilot.com", "api.github.com")
_GEMINI = _Needs(
    _GOOGLE, ("GOOGLE_", "GEMINI_", "CODE_ASSIST_"), ("GEMINI_CLI_HOME|./.gemini/.env",)
)
_NEEDS = {
    "codex": _Needs(_OPENAI, ("OPENAI_", "CODEX_"), ("CODEX_HOME|.codex/config.toml",)),
    "claude": _Needs(_ANTHROPIC, ("ANTHROPIC_",), ("CLAUDE_CONFIG_DIR|.claude/settings.json",)),
    "gemini": _GEMINI,
    "agy": _GEMINI,
    "opencode": _Needs(
        ("opencode.ai", "*.opencode.ai", "models.dev", "openrouter.ai", *_OPENAI, *_ANTHROPIC),
        ("OPENCODE_", "OPENAI_", "ANTHROPIC_"),
        tuple(f"XDG_CONFIG_HOME|.config/opencode/opencode.{each}" for each in ("json", "jsonc")),
    ),
    "copilot": _Needs(_COPILOT, ("COPILOT_",)),
    "qwen": _Needs(
        ("chat.qwen.ai", "portal.qwen.ai", "dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"),
        ("OPENAI_", "QWEN_"),
        ("QWEN_HOME|.qwen/settings.json", "QWEN_HOME|.qwen/.env"),
    ),
    "kimi": _Needs(
        ("api.kimi.com", "auth.kimi.com", "api.moonshot.ai", "api.moonshot.cn"),
        ("KIMI_",),
        ("KIMI_CODE_HOME|.kimi-code/config.toml",),
    ),
}
_ADDRESS = re.compile(
    r"""^(?!\s*(?:#|//)).*?(?:base_?url|endpoint)\\?["']?\s*[:=]\s*["']?(https?://[^\s"',]+)""",
    re.IGNORECASE | re.MULTILINE,
)


def own_hosts(agent: Agent, env: Mapping[str, str]) -> list[tuple[str, int | None]]:
    """Each with its port, if the user has given its address."""
    if not (needs := _NEEDS.get(agent.name) or _NEEDS.get(Path(agent.executable).name)):
        return []
    lines = [f"{name}={value}" for name, value in env.items() if name.startswith(needs.variables)]
    settings = "\n".join(_settings(needs, env))
    hosts: list[tuple[str, int | None]] = [(each, None) for each in needs.hosts]
    if agent.name == "claude":
        hosts += ((each, None) for each in _claudes_cloud(env, settings))
    # One setting to a line, also where JSON has several.
    for address in _ADDRESS.findall(re.sub(r'",(?=\s*")|\{', "\n", "\n".join([*lines, settings]))):
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.hostname:
                hosts.append(
                    (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
                )
    return hosts


def _settings(needs: _Needs, env: Mapping[str, str]) -> Iterator[str]:
    for each in needs.settings:
        variable, _, path = each.partition("|")
        folder, _, name = path.partition("/")
        with suppress(OSError):
            file = Path(env.get(variable) or Path(env.get("HOME") or Path.home(), folder), name)
            yield file.read_text(encoding="utf-8", errors="replace")


def _claudes_cloud(env: Mapping[str, str], settings: str) -> Iterator[str]:
    def value(name: str) -> str:
        found = re.search(rf'"{name}"\s*:\s*"([\w-]+)"', settings)
        return found[1] if found else env.get(name, "")

    if value("CLAUDE_CODE_USE_VERTEX"):
        yield from _VERTEX
    if value("CLAUDE_CODE_USE_BEDROCK"):
        region = value("AWS_REGION") or value("AWS_DEFAULT_REGION") or "us-east-1"
        for service in ("bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso"):
            yield f"{service}.{region}.amazonaws.com"
