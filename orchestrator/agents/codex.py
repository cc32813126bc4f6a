"""OpenAI's Codex CLI."""

import base64
import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.agents.base import Agent, AgentState, Failure, Invocation, Report, Request, option
from orchestrator.agents.events import JsonObject, SessionFile, read_file
from orchestrator.agents.own_folder import cli_folder, protect_settings
from orchestrator.agents.stream import StreamReader, describe_output
from orchestrator.agents.text import clip, tail
from orchestrator.agents.usage import Tokens
from orchestrator.jobs.models import Access

_MAX_PROMPT_CHARS = 2**20  # codex refuses a longer message
_EXCERPT_CHARS = 20_000


def _folder(env: Mapping[str, str]) -> Path:
    return cli_folder(env, "CODEX_HOME", ".codex")


class Codex(Agent):
    name = executable = "codex"
    install_hint = "Install it with `npm install -g @openai/codex`."
    instruction_files = ("AGENTS.md", "AGENTS.override.md")
    login_keys = ("last_refresh", "auth_mode", "OPENAI_API_KEY")

    def can_run_commands(self, access: Access, confined: bool) -> bool:
        return True  # it has a sandbox of its own

    def sandbox_fault(self) -> str | None:
        return _sandbox_fault(os.environ)

    def state(self, env: Mapping[str, str]) -> AgentState:
        return protect_settings(
            _folder(env),
            always=("config.toml", "hooks.json", ".env", "rules/", "plugins/"),
            if_present=(
                *("AGENTS.md", "AGENTS.override.md", "agents", "bin", "hooks"),
                *("packages", "prompts", "skills"),
            ),
        )

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        return [_folder(env) / "auth.json", _folder(env) / ".credentials.json"]

    def login_expiry(self, env: Mapping[str, str]) -> float | None:
        tokens = JsonObject.parse(read_file(_folder(env) / "auth.json"))["tokens"]
        with suppress(ValueError, IndexError):
            claims = base64.urlsafe_b64decode(tokens.text("access_token").split(".")[1] + "==")
            return JsonObject.parse(claims).number("exp")
        return None

    def invocation(self, request: Request) -> Invocation:
        # A login shell would reset PATH, and with it the job's own environment.
        settings: dict[str, object] = {"approval_policy": "never", "allow_login_shell": False}
        if request.reasoning_effort:
            settings["model_reasoning_effort"] = request.reasoning_effort
        if request.access == "full" or request.confined:
            # Our sandbox holds it to its access, and its own may fail to start inside ours.
            sandbox = ["--sandbox=danger-full-access"]
        elif request.access == "read":
            sandbox = ["--sandbox=read-only"]
        else:
            sandbox = ["--sandbox=workspace-write", f"--add-dir={request.worktree}"]
            settings["sandbox_workspace_write.exclude_slash_tmp"] = "TMPDIR" in request.env
        argv = [self.executable, "exec", "--json", f"--cd={request.cwd}", *sandbox]
        for key, value in settings.items():
            argv += ["-c", f"{key}={json.dumps(value)}"]
        if trust := _trust_level(request):
            # As a table, since a dotted key would be split at each dot in the path.
            place = json.dumps(str(request.worktree), ensure_ascii=False)
            argv += ["-c", f'projects={{{place}={{trust_level="{trust}"}}}}']
        argv += option("--model", request.model)
        if request.conversation_id:
            argv += ["resume", request.conversation_id]
        argv += (f"--image={path}" for path in request.images)
        return Invocation([*argv, "-"], _message(request).encode(errors="replace"))

    def reader(self, request: Request) -> StreamReader:
        return CodexReader(request)


def _trust_level(request: Request) -> str | None:
    with suppress(ValueError):
        config = tomllib.loads(read_file(_folder(request.env) / "config.toml").decode())
        projects = {
            os.path.realpath(key): each for key, each in JsonObject(config)["projects"].members()
        }
        for folder in request.users_folders:
            level = projects.get(str(folder), JsonObject()).text("trust_level")
            if level in ("trusted", "untrusted"):
                return level
    return None


def _sandbox_fault(env: Mapping[str, str]) -> str | None:
    """Try codex's sandbox, and return why it can't start. Only Linux can forbid it."""
    if sys.platform == "linux":
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = ["codex", "sandbox", "--", "true"]
            trial = subprocess.run(
                argv, input=b"", capture_output=True, cwd="/", env=env, timeout=20
            )
            said = trial.stderr.decode(errors="replace")
            if trial.returncode and ("bwrap" in said or "bubblewrap" in said):
                return (
                    f"codex's own sandbox can't start here ({tail(said, 300)}), so it can run no"
                    " command and edit no file. Allow unprivileged user namespaces, use another"
                    ' agent, or give it the access "full".'
                )
    return None


def _message(request: Request) -> str:
    """Return the prompt, or an excerpt and its file's path if codex would refuse its length."""
    prompt = request.prompt
    if len(prompt) <= _MAX_PROMPT_CHARS:
        return prompt
    return (
        f"Your task is too long for one message. Read all of it in {request.prompt_file}\n"
        f"Its start and end follow.\n\n{prompt[:_EXCERPT_CHARS]}\n[…]\n{prompt[-_EXCERPT_CHARS:]}"
    )


def _tokens(usage: JsonObject) -> Tokens:
    return Tokens(*map(usage.count, ("input_tokens", "cached_input_tokens", "output_tokens")))


class CodexReader(StreamReader):
    name = "codex"
    login_hint = "Run `codex login`, then follow up."

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._session_file: SessionFile | None = None
        self._step_statuses: set[bool] = set()  # whether its commands and edits worked

    def handle(self, event: JsonObject) -> list[str]:
        match event.text("type"):
            case "thread.started":
                self.set_conversation(event.text("thread_id"))
                pattern = f"*/*/*/rollout-*-{self.conversation_id}.jsonl"
                self._session_file = SessionFile(_folder(self.request.env) / "sessions", pattern)
            case "item.started" if event["item"].text("type") == "command_execution":
                return [f"$ {clip(event['item'].text('command'), 500)}"]
            case "item.completed":
                return self._item(event["item"])
            case "turn.completed":
                self.ended = True
                self._read_session_file()
                self.count_total(_tokens(event["usage"]), one_request=False)
            case "turn.failed":
                self.ended = True
                return self.fail(event["error"].text("message"))
            case "error":  # it may yet retry
                return [f"warning: {clip(event.text('message'))}"]
        return []

    def _item(self, item: JsonObject) -> list[str]:
        if item.text("type") in ("command_execution", "file_change"):
            self._step_statuses.add(item.text("status") == "completed")
        match item.text("type"):
            case "agent_message":
                return self.set_message(item.text("text"))
            case "command_execution" if item.text("status") == "declined":
                return self.deny(item.text("command"))
            case "command_execution":
                code = item.count("exit_code")
                output = describe_output(item.text("aggregated_output"))
                return [output, f"  exit status {code}" if code else ""]
            case "file_change" if item.text("status") == "failed" and self.request.access == "read":
                return self.deny("apply_patch")  # by our read-only mount
            case "file_change":
                return [
                    clip(f"{change.text('kind')} {change.text('path')}", 500)
                    for change in item.each("changes")
                ]
            case "mcp_tool_call":
                return [clip(f"{item.text('server')}.{item.text('tool')}", 500)]
            case "web_search":
                return [clip(f"search {item.text('query')}", 500)]
            case "error":
                return [f"warning: {clip(item.text('message'))}"]
        return []

    def _read_session_file(self) -> None:
        for event in self._session_file.new_events() if self._session_file else ():
            payload = event["payload"]
            if event.text("type") == "turn_context":
                self.use_model(payload.text("model"))
            elif settings := payload["thread_settings"]:
                self.meter.service_tier = settings.text("service_tier")
            # The first is written when a reply arrives; the second only after its tool calls.
            elif total := payload["thread_token_usage"] or payload["info"]["total_token_usage"]:
                self.count_total(_tokens(total), one_request=True)

    def progress(self) -> Report:
        self._read_session_file()
        return replace(super().progress(), totals=self.total_tokens._asdict())

    def finish(self, exit_code: int | None, stderr_tail: str) -> Report:
        if "patch rejected" in stderr_tail:  # the only trace that a denial leaves
            self.deny("apply_patch")
        report, request = super().finish(exit_code, stderr_tail), self.request
        # codex exits 0 without its sandbox, and a failed edit does not say why it failed.
        is_suspect = self._step_statuses == {False} or (
            not self._step_statuses and "codex_core::tools" in stderr_tail
        )
        has_sandbox = not (request.confined or request.access == "full")
        if has_sandbox and is_suspect and (fault := _sandbox_fault(request.env)):
            return replace(report, failure=Failure("AGENT_FAILED", fault, try_another=True))
        return report
