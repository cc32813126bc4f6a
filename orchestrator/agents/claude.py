"""Anthropic's Claude Code."""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.agents.base import (
    Agent,
    AgentState,
    Failure,
    Invocation,
    Report,
    Request,
    StartProcess,
    option,
)
from orchestrator.agents.events import JsonObject, read_file
from orchestrator.agents.own_folder import cli_folder, protect_settings
from orchestrator.agents.stream import StreamReader, describe_call, describe_output
from orchestrator.agents.text import BoundedText, clip
from orchestrator.agents.usage import Tokens
from orchestrator.jobs.home import write_private

_LOCAL_SETTINGS = ".claude/settings.local.json"
_MANAGED_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_FROM_PROJECT_ROOT = re.compile(r"^(Read|Edit|Write)\(/(?!/)")
_KEY = "ANTHROPIC_API_KEY"
_READ_TOOLS = "Read,Grep,Glob"
_EDIT_TOOLS = f"{_READ_TOOLS},Edit,Write,NotebookEdit"
# A claude that is our MCP client hands these down. They describe its session, not the job's.
_PARENT_VARIABLES = (
    "CLAUDECODE",
    "CLAUDE_PROJECT_DIR",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT",
)
_SILENT_SECONDS = 10
_MISSING_TOOL = re.compile(r"<tool_use_error>Error: No such tool available: ([\w-]+)")


class Claude(Agent):
    name = executable = "claude"
    install_hint = "Install it with `npm install -g @anthropic-ai/claude-code`."
    instruction_files = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
    login_keys = ("claudeAiOauth",)

    def state(self, env: Mapping[str, str]) -> AgentState:
        # .claude.json, which lists MCP servers, is in this folder only under CLAUDE_CONFIG_DIR.
        # Otherwise it is in HOME, which a job can't write.
        state = protect_settings(
            _folder(env),
            always=("settings.json", "agents/", "commands/", "plugins/", "skills/"),
            if_present=(
                *(".claude.json", "CLAUDE.md", "hooks", "keybindings.json", "local"),
                *("output-styles", "rules", "settings.local.json"),
            ),
        )
        keychains = cli_folder(env, "HOME").glob("Library/Keychains")  # its login on macOS
        # Data, not code: its built-in plugins write there on every run.
        store = _folder(env) / "plugins/store"
        return AgentState((*state.writable, *keychains), state.protected, unwatched=(store,))

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        return [_folder(env) / ".credentials.json"]

    def login_expiry(self, env: Mapping[str, str]) -> float | None:
        login = JsonObject.parse(read_file(_folder(env) / ".credentials.json"))["claudeAiOauth"]
        return login.count("expiresAt") / 1000 or None

    def declined_keys(self, env: Mapping[str, str]) -> list[str]:
        return [_KEY] * _is_declined(env.get(_KEY, ""), env)

    def invocation(self, request: Request) -> Invocation:
        env: dict[str, str | None] = dict.fromkeys(_PARENT_VARIABLES)
        # After its answer it would wait for a background task, whose end then starts a new turn.
        env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
        if request.access == "full":
            access = ["--dangerously-skip-permissions"]
            if request.confined:
                env["IS_SANDBOX"] = "1"  # or it refuses root
        elif request.access == "read":
            # Unless Bash is allowed, it runs only the commands that it knows to change nothing.
            access = ["--permission-mode=dontAsk", f"--tools={_READ_TOOLS},Bash"]
            access += ["--allowedTools=Bash"] * request.confined
        elif request.confined:
            access = ["--permission-mode=acceptEdits", "--allowedTools=Bash"]
        else:
            # Without the list, an allow rule in the user's settings would let commands through.
            access = ["--permission-mode=acceptEdits", f"--tools={_EDIT_TOOLS}"]
        has_servers = self.can_run_commands(request.access, request.confined)
        effort = "low" if request.reasoning_effort == "minimal" else request.reasoning_effort
        argv = [
            *(self.executable, "--print", "--verbose", *access),
            *("--input-format=stream-json", "--output-format=stream-json"),
            *(() if has_servers else ["--strict-mcp-config"]),
            *_settings_options(request, with_servers=has_servers),
            *(f"--add-dir={folder}" for folder in request.other_folders),
            *option("--model", request.model),
            *option("--effort", effort),
            *option("--resume", request.conversation_id),
            *option("--max-budget-usd", request.max_cost_usd),
        ]
        # It reads, and shrinks, an image that the prompt mentions.
        mentions = "".join(f'\n@"{path}"' for path in request.images)
        return Invocation(argv, _message(request.prompt + mentions), env)

    def take_turn(self, request: Request, start: StartProcess) -> Report:
        """Run claude with stdin open until it answers, so that messages can steer the turn."""
        invocation, reader = self.invocation(request), ClaudeReader(request)
        with start(invocation, reader) as process:
            is_open = True

            def close() -> None:
                nonlocal is_open
                is_open, process.steer = False, None
                process.send(None)

            process.send(invocation.stdin)
            # A user's wrapper script may read all of its input before it starts claude.
            silence = threading.Timer(_SILENT_SECONDS, close)
            silence.daemon = True
            silence.start()
            for lines in process.lines():
                silence.cancel()
                silence.join()
                process.log(text for line in lines for text in reader.feed(line))
                if is_open and reader.ended:
                    close()  # it still answers what it has been sent
                elif is_open:
                    process.steer = lambda text: process.send(_message(text))
        return reader.finish(process.exit_code, process.stderr_tail)

    def reader(self, request: Request) -> StreamReader:
        return ClaudeReader(request)


def _message(text: str) -> bytes:
    message = {"type": "user", "message": {"role": "user", "content": text}}
    return json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"


def _tokens(fresh: int, read: int, written: int, output: int) -> Tokens:
    return Tokens(fresh + read + written, read, output)


_REPLY_KEYS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_MODEL_KEYS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


def _sum_models(models: JsonObject) -> tuple[Tokens, float]:
    tokens, cost = Tokens(), 0.0
    for _, usage in models.members():
        tokens = tokens.plus(_tokens(*map(usage.count, _MODEL_KEYS)))
        cost += usage.number("costUSD") or 0
    return tokens, cost


class ClaudeReader(StreamReader):
    """Estimates the cost from each reply, until the `result` event gives claude's own figure."""

    name = "claude"
    login_hint = "Run `claude` and log in, then follow up."

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._reply_id = ""
        self._over_budget = False
        self._tokens = Tokens()
        self._cost: float | None = None
        self._total_cost = self.totals_before.number("cost") or 0

    def handle(self, event: JsonObject) -> list[str]:
        match event.text("type"), event.text("subtype"):
            case "system", "init":
                self.set_conversation(event.text("session_id"))
                self.use_model(event.text("model"))
            case "system", "api_retry":
                return [f"warning: {clip(event.text('error'), 200)}; trying again"]
            case "rate_limit_event", _:
                limit = event["rate_limit_info"]
                is_reached = limit.text("status") == "rejected" and not limit.flag("isUsingOverage")
                self.resets_at = limit.number("resetsAt") if is_reached else None
            case "assistant", _ if not event.flag("is_api_error_message"):
                return self._reply(event["message"])
            case "user", _:
                blocks = event["message"].each("content")
                return [line for block in blocks for line in self._tool_result(block)]
            case "result", _:
                return self._result(event)
        return []

    def _reply(self, message: JsonObject) -> list[str]:
        if message.text("id") != self._reply_id:  # each block of a reply repeats its usage
            self._reply_id = message.text("id")
            tokens = _tokens(*map(message["usage"].count, _REPLY_KEYS))
            self.meter.add(message.text("model"), tokens, one_request=True)
        lines = []
        for block in message.each("content"):
            if block.text("type") == "text":
                lines += self.set_message(block.text("text"))
            elif block.text("type") == "tool_use":
                lines.append(describe_call(block.text("name"), block["input"]))
        return lines

    def _tool_result(self, block: JsonObject) -> list[str]:
        if block.flag("is_error") and (missing := _MISSING_TOOL.match(block.text("content"))):
            return self.deny(missing[1])
        return [describe_output(block.text("content"))]

    def _result(self, event: JsonObject) -> list[str]:
        self.ended, self.error = True, ""  # a late message gets a result of its own
        self._count(event)
        lines = []
        for denial in event.each("permission_denials"):
            lines += self.deny(describe_call(denial.text("tool_name"), denial["tool_input"]))
        if event.flag("is_error"):
            self._over_budget = event.text("subtype") == "error_max_budget_usd"
            said = event.text("result") or "\n".join(event.texts("errors"))
            lines += self.fail(said, event.count("api_error_status") or None)
        elif event.text("result"):
            self.answer = BoundedText(event.text("result"))
        return lines

    def _count(self, event: JsonObject) -> None:
        total_cost = event.number("total_cost_usd")
        if total_cost is None:
            return
        total_tokens, _ = _sum_models(event["modelUsage"])
        if event.has("model_usage_since_last_result"):
            tokens, cost = _sum_models(event["model_usage_since_last_result"])
        elif total_cost >= self._total_cost:  # the totals span the whole conversation
            tokens, cost = total_tokens.minus(self.total_tokens), total_cost - self._total_cost
        else:
            tokens, cost = total_tokens, total_cost
        self.total_tokens, self._total_cost = total_tokens, total_cost
        self._tokens, self._cost = self._tokens.plus(tokens), (self._cost or 0) + cost

    def progress(self) -> Report:
        totals = {**self.total_tokens._asdict(), "cost": self._total_cost}
        report = replace(super().progress(), totals=totals)
        if self._cost is None:
            return report
        usage = self._tokens.as_usage()
        return replace(report, usage=usage, cost_usd=self._cost, cost_source="reported")

    def failure(self, exit_code: int | None, stderr_tail: str) -> Failure:
        if self._over_budget:
            message = f"claude stopped: {self.error}. Its work so far is on the branch."
            return Failure("BUDGET_EXCEEDED", message)
        if not self.ended and "cannot be used with root" in stderr_tail:
            return Failure(
                "ACCESS_DENIED",
                "claude refuses full access to root outside a sandbox. Install bubblewrap, use"
                " edit access, or, if this machine is itself a sandbox, set IS_SANDBOX=1.",
            )
        return super().failure(exit_code, stderr_tail)


def _folder(env: Mapping[str, str]) -> Path:
    return cli_folder(env, "CLAUDE_CONFIG_DIR", ".claude")


def _user_config(env: Mapping[str, str]) -> JsonObject:
    return JsonObject.parse(read_file(cli_folder(env, "CLAUDE_CONFIG_DIR") / ".claude.json"))


def _is_declined(key: str, env: Mapping[str, str]) -> bool:
    """Return whether the user said no to this key. With --print, claude would use it anyway."""
    answers, end = _user_config(env)["customApiKeyResponses"], key.strip()[-20:]
    return end in answers.texts("rejected") and end not in answers.texts("approved")


def _settings_options(request: Request, *, with_servers: bool) -> Iterator[str]:
    """Write the user's settings for their checkout to files, and yield the options for them.

    claude would not find those from a worktree. They are files because settings may hold keys, in a
    folder that the job can't write.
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
        "settings": _carried_settings(request, project),
        "mcp-config": servers and {"mcpServers": servers},
    }
    for name, content in files.items():
        if content:
            path = request.handouts / f"claude-{name}.json"
            write_private(path, json.dumps(content))
            yield f"--{name}={path}"


def _project_entry(request: Request) -> JsonObject:
    """Return what `claude mcp add --scope local` and `/mcp` stored for the repository."""
    projects = _user_config(request.env)["projects"]
    return next(
        filter(None, (projects[str(each)] for each in request.checkouts[::-1])), JsonObject()
    )


def _carried_settings(request: Request, project: JsonObject) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for folder in dict.fromkeys(request.users_folders[::-1]):
        _merge_settings(settings, JsonObject.parse(read_file(folder / _LOCAL_SETTINGS)).fields)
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
    in_force = _all_settings(request, settings)
    if any(_is_declined(each["env"].text(_KEY), request.env) for each in in_force):
        _merge_settings(settings, {"env": {_KEY: ""}})
    if request.access == "read" and not request.confined:
        # A rule to ask outranks a rule to allow, and there is nobody to ask.
        allowed = (rule for each in in_force for rule in each["permissions"].texts("allow"))
        commands = [rule for rule in allowed if rule.startswith("Bash")]
        guards = {"permissions": {"ask": commands}, "sandbox": {"autoAllowBashIfSandboxed": False}}
        _merge_settings(settings, guards)
    return settings


def _all_settings(request: Request, local: dict[str, Any]) -> list[JsonObject]:
    paths = [
        _folder(request.env) / "settings.json",
        *(each for folder in _MANAGED_FOLDERS for each in folder.glob("managed-settings*/*.json")),
        *(folder / "managed-settings.json" for folder in _MANAGED_FOLDERS),
        *(
            folder / name
            for folder in (request.cwd, request.worktree, *request.checkouts)
            for name in (".claude/settings.json", _LOCAL_SETTINGS)
        ),
    ]
    return [JsonObject(local), *(JsonObject.parse(read_file(path)) for path in paths)]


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
