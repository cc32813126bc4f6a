"""Google's Gemini CLI."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.agents.base import Agent, AgentState, Failure, Invocation, Report, Request, option
from orchestrator.agents.events import JsonObject, SessionFile, read_file
from orchestrator.agents.own_folder import cli_folder, protect_settings
from orchestrator.agents.stream import StreamReader, describe_call, describe_output
from orchestrator.agents.text import BoundedText, clip
from orchestrator.agents.usage import Tokens

_POLICIES = Path(__file__).with_name("gemini_policies")
# A gemini that is our MCP client hands these down.
_PARENT_VARIABLES = ("GEMINI_CLI", "GEMINI_CLI_NO_RELAUNCH", "GEMINI_CLI_TRUST_WORKSPACE")
# After an API error it exits with the HTTP status modulo 256. 41 is its own code for no login.
_STATUS_OF_EXIT = {41: 401} | {
    status % 256: status for status in (401, 402, 403, 404, 429, 500, 502, 503, 504)
}
_MAX_MODELS = 16
_COMMENT = re.compile(rb'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def _folder(env: Mapping[str, str]) -> Path:
    return cli_folder(env, "GEMINI_CLI_HOME") / ".gemini"


def protect_gemini_settings(folder: Path) -> AgentState:
    # An empty .env here would hide the user's ~/.env, so none is made.
    return protect_settings(
        folder,
        always=(
            *("settings.json", "trustedFolders.json", "agents/", "commands/", "config/"),
            *("extensions/", "policies/", "skills/"),
        ),
        if_present=(".env", "GEMINI.md", "hooks", "trusted_hooks.json"),
    )


def _is_trusted(request: Request) -> bool:
    """Return whether gemini trusts the user's checkout. The longest matching rule decides."""
    chosen = request.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
    text = read_file(Path(chosen or _folder(request.env) / "trustedFolders.json"))
    rules = JsonObject.parse(_COMMENT.sub(rb"\1", text))
    for folder in request.users_folders:
        for name, _ in sorted(rules.members(), key=lambda rule: -len(rule[0])):
            level, place = rules.text(name), Path(os.path.realpath(name))
            covered = place.parent if level == "TRUST_PARENT" else place
            if os.path.isabs(name) and folder.is_relative_to(covered):
                return level in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


class Gemini(Agent):
    name = executable = "gemini"
    ignores = ("reasoning_effort",)
    survives_interrupt = False  # during a request to its model, it drops the whole turn
    install_hint = "Install it with `npm install -g @google/gemini-cli`."
    instruction_files = ("GEMINI.md",)
    login_keys = ("expiry_date",)

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        return [_folder(env) / "oauth_creds.json", _folder(env) / "mcp-oauth-tokens.json"]

    def state(self, env: Mapping[str, str]) -> AgentState:
        state = protect_gemini_settings(_folder(env))
        # Named here, the policies stay in view even if sidebranch lies in a hidden folder.
        return replace(state, protected=(*state.protected, _POLICIES))

    def invocation(self, request: Request) -> Invocation:
        if request.access == "read":
            mode, policies = "default", ["no-plan-mode", "no-commands", "no-edits"]
        elif self.can_run_commands(request.access, request.confined):
            # A rule that allows just the shell still denies `$(...)` and `rm -r`.
            mode, policies = "yolo", []
        else:
            mode, policies = "auto_edit", ["no-plan-mode", "no-commands"]
        argv = [
            *(self.executable, "--skip-trust", "--output-format=stream-json"),
            f"--approval-mode={mode}",
            *(f"--admin-policy={_POLICIES / name}.toml" for name in policies),
            *(f"--include-directories={folder}" for folder in request.other_folders),
            *option("--model", request.model),
            *option("--resume", request.conversation_id),
        ]
        env: dict[str, str | None] = dict.fromkeys(_PARENT_VARIABLES)
        if _is_trusted(request):  # --skip-trust alone leaves the project's settings unread
            env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        return Invocation(argv, request.prompt.encode(errors="replace"), env)

    def reader(self, request: Request) -> StreamReader:
        return GeminiReader(request)


def _tokens(usage: JsonObject, input_key: str, total_key: str) -> Tokens:
    # Its output count leaves reasoning out, though that is billed.
    sent = usage.count(input_key)
    return Tokens(sent, usage.count("cached"), max(0, usage.count(total_key) - sent))


class GeminiReader(StreamReader):
    name = "gemini"
    login_hint = "Run `gemini` and log in, or set GEMINI_API_KEY; then follow up."

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._session_file: SessionFile | None = None
        self._counted_until = ""
        self._counted: dict[str, Tokens] = {}
        self._call = ""

    def handle(self, event: JsonObject) -> list[str]:
        match event.text("type"):
            case "init":
                self.set_conversation(event.text("session_id"))
                self._counted_until = event.text("timestamp")
                pattern = f"*/chats/session-*-{str(self.conversation_id)[:8]}.jsonl"
                self._session_file = SessionFile(_folder(self.request.env) / "tmp", pattern)
            case "message" if event.text("role") == "assistant":
                return self.add_text(event.text("content"))
            case "tool_use":
                self.answer = BoundedText()
                self._call = describe_call(event.text("tool_name"), event["parameters"])
                return [*self.end_message(), self._call]
            case "tool_result":
                if event["error"].text("type") in ("tool_not_registered", "policy_violation"):
                    return self.deny(event.text("tool_id").partition("__")[0] or self._call)
                return [describe_output(event.text("output"))]
            case "error":
                return [f"warning: {clip(event.text('message'))}"]
            case "result":
                return self._result(event)
        return []

    def _result(self, event: JsonObject) -> list[str]:
        self.ended = True
        self._read_session_file()
        self._session_file = None
        models = event["stats"]["models"].members()[:_MAX_MODELS]
        for model, usage in models:
            total = _tokens(usage, "input_tokens", "total_tokens")
            self._count(model, total.minus(self._counted.get(model, Tokens())), one_request=False)
        if models and not self.model:
            self.use_model(models[-1][0])  # before it comes the small one that chose it
        lines = self.end_message()
        if event.text("status") != "success":
            lines += self.fail(event["error"].text("message"))
        return lines

    def _read_session_file(self) -> None:
        for event in self._session_file.new_events() if self._session_file else ():
            # A reply is written again, under its first timestamp, whenever a tool call advances.
            if event["tokens"] and event.text("timestamp") > self._counted_until:
                self._counted_until = event.text("timestamp")
                self.use_model(event.text("model"))
                tokens = _tokens(event["tokens"], "input", "total")
                self._count(event.text("model"), tokens, one_request=True)

    def _count(self, model: str, tokens: Tokens, *, one_request: bool) -> None:
        self.meter.add(model, tokens, one_request=one_request)
        if model in self._counted or len(self._counted) < _MAX_MODELS:
            self._counted[model] = self._counted.get(model, Tokens()).plus(tokens)

    def progress(self) -> Report:
        self._read_session_file()
        return super().progress()

    def failure(self, exit_code: int | None, stderr_tail: str) -> Failure:
        self.status = _STATUS_OF_EXIT.get(exit_code or 0)
        return super().failure(exit_code, stderr_tail)
