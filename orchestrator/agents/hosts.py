"""The hosts and credentials that each CLI needs for its model. Confinement leaves it those."""

import re
from collections.abc import Callable, Iterator, Mapping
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
_PROVIDERS = (
    *("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_API_", "GOOGLE_GENERATIVE_", "AZURE_OPENAI_"),
    *("OPENROUTER_", "MISTRAL_", "DEEPSEEK_", "GROQ_", "XAI_", "DASHSCOPE_", "MOONSHOT_"),
    *("TOGETHER_", "FIREWORKS_", "CEREBRAS_", "OLLAMA_", "LLM_"),
)
_GOOGLE_KEYS = ("GEMINI_", "GOOGLE_API_", "GOOGLE_APPLICATION_", "GOOGLE_CLOUD_ACCESS_")
# By how their names begin. Any other agent may use any provider.
_CREDENTIALS = {
    "shell": (),
    "codex": ("OPENAI_", "CODEX_"),
    "claude": ("ANTHROPIC_", "CLAUDE_CODE_"),
    "gemini": _GOOGLE_KEYS,
    "agy": _GOOGLE_KEYS,
    "copilot": ("COPILOT_", "GH_TOKEN", "GITHUB_TOKEN"),
}
_CLAUDE_CLOUDS = {"BEDROCK": "AWS_", "VERTEX": "GOOGLE_APPLICATION_"}
_ADDRESS = re.compile(
    r"""^(?!\s*(?:#|//)).*?(?:base_?url|endpoint)\\?["']?\s*[:=]\s*["']?(https?://[^\s"',]+)""",
    re.IGNORECASE | re.MULTILINE,
)


def _cli_name(agent: Agent) -> str:
    """Return the name of the built-in CLI that the agent runs, or else its own."""
    return next(
        filter(_ENDPOINTS.get, ((agent.cli or agent).name, Path(agent.executable).name)), agent.name
    )


def _endpoints(agent: Agent) -> _Endpoints:
    return _ENDPOINTS.get(_cli_name(agent), _Endpoints((), _PROVIDERS * (agent.name != "shell")))


def is_own_credential(agent: Agent | None, env: Mapping[str, str]) -> Callable[[str], bool]:
    """Return a test for the variables of the agent's provider, and those that its settings name."""
    if agent is None:
        return lambda _: False
    name = _cli_name(agent)
    settings = "\n".join(_read_settings(each, env) for each in _endpoints(agent).settings)
    named = set(re.findall(r"\w+", " ".join((settings, *agent.arguments))))
    own = (f"{each.upper().replace('-', '_')}_" for each in (name, Path(agent.executable).name))
    prefixes = _CREDENTIALS.get(name, (*_PROVIDERS, *own))
    for cloud, prefix in _CLAUDE_CLOUDS.items() if name == "claude" else ():
        prefixes += (prefix,) * (f"CLAUDE_CODE_USE_{cloud}" in {*named, *env})
    return lambda variable: variable.startswith(prefixes) or variable in named


def required_hosts(agent: Agent, env: Mapping[str, str]) -> list[tuple[str, int | None]]:
    """Return the hosts that the agent needs, with a port where the user configured a URL."""
    endpoints = _endpoints(agent)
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
