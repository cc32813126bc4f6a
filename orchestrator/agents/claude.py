"""Anthropic's Claude Code."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from orchestrator.agents.base import (
    Agent,
    AgentState,
    Failure,
    Invocation,
    Reader,
    Report,
    Request,
    encoded,
    option,
)
from orchestrator.agents.events import Event
from orchestrator.agents.ledger import Tokens, as_usage
from orchestrator.agents.own_folder import guard, home
from orchestrator.agents.stream import StreamReader, describe_call, describe_output
from orchestrator.agents.text import Excerpt, clip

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
_MISSING_TOOL = re.compile(r"<tool_use_error>Error: No such tool available: ([\w-]+)")


class Claude(Agent):
    name = executable = "claude"
    install_hint = "Install it with `npm install -g @anthropic-ai/claude-code`."

    def state(self, env: Mapping[str, str]) -> AgentState:
        # .claude.json, which lists MCP servers, is in this folder only under CLAUDE_CONFIG_DIR.
        # Otherwise it is in HOME, which a job can't write.
        return guard(
            Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude"),
            always=("settings.json", "agents/", "commands/", "plugins/", "skills/"),
            if_present=(
                *(".claude.json", "CLAUDE.md", "hooks", "keybindings.json", "local"),
                *("output-styles", "rules", "settings.local.json"),
            ),
        )

    def invocation(self, request: Request) -> Invocation:
        env: dict[str, str | None] = dict.fromkeys(_PARENT_VARIABLES)
        if request.access == "full":
            access = ["--dangerously-skip-permissions"]
            if request.confined:
                env["IS_SANDBOX"] = "1"  # or it refuses root
        elif request.access == "read":
            access = ["--permission-mode=dontAsk", f"--tools={_READ_TOOLS}", "--strict-mcp-config"]
        elif request.confined:
            access = ["--permission-mode=acceptEdits", "--allowedTools=Bash"]
        else:
            # Without the list, an allow rule in the user's settings would let commands through.
            access = ["--permission-mode=acceptEdits", f"--tools={_EDIT_TOOLS}"]
            access.append("--strict-mcp-config")
        effort = "low" if request.reasoning_effort == "minimal" else request.reasoning_effort
        argv = [
            *(self.executable, "--print", "--verbose", "--output-format=stream-json", *access),
            *option("--add-dir", request.worktree if request.cwd != request.worktree else None),
            *option("--model", request.model),
            *option("--effort", effort),
            *option("--resume", request.conversation_id),
            *option("--max-budget-usd", request.max_cost_usd),
        ]
        return Invocation(argv, encoded(request.prompt), env)

    def reader(self, request: Request) -> Reader:
        return _Reader(request)


def _tokens(fresh: int, read: int, written: int, output: int) -> Tokens:
    return Tokens(fresh + read + written, read, output)


_REPLY_KEYS = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_MODEL_KEYS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


def _sum_models(models: Event) -> tuple[Tokens, float]:
    tokens, cost = Tokens(), 0.0
    for _, usage in models.members():
        tokens = tokens.plus(_tokens(*map(usage.count, _MODEL_KEYS)))
        cost += usage.number("costUSD") or 0
    return tokens, cost


class _Reader(StreamReader):
    """Each reply gives an estimate, which the `result` event replaces with claude's own count."""

    name = "claude"
    login = "Run `claude` and log in, then follow up."

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._reply_id = ""
        self._over_budget = False
        self._tokens = Tokens()
        self._cost: float | None = None
        self._total_tokens = Tokens(*map(self.before.count, Tokens._fields))
        self._total_cost = self.before.number("cost") or 0

    def handle(self, event: Event) -> list[str]:
        match event.text("type"), event.text("subtype"):
            case "system", "init":
                self.begin(event.text("session_id"))
                self.use_model(event.text("model"))
            case "system", "api_retry":
                return [f"warning: {clip(event.text('error'), 200)}; trying again"]
            case "assistant", _ if not event.flag("is_api_error_message"):
                return self._reply(event["message"])
            case "user", _:
                blocks = event["message"].each("content")
                return [line for block in blocks for line in self._tool_result(block)]
            case "result", _:
                return self._result(event)
        return []

    def _reply(self, message: Event) -> list[str]:
        if message.text("id") != self._reply_id:  # each block of a reply repeats its usage
            self._reply_id = message.text("id")
            tokens = _tokens(*map(message["usage"].count, _REPLY_KEYS))
            self.ledger.add(message.text("model"), tokens, one_request=True)
        lines = []
        for block in message.each("content"):
            if block.text("type") == "text":
                lines += self.say(block.text("text"))
            elif block.text("type") == "tool_use":
                lines.append(describe_call(block.text("name"), block["input"]))
        return lines

    def _tool_result(self, block: Event) -> list[str]:
        if block.flag("is_error") and (missing := _MISSING_TOOL.match(block.text("content"))):
            return self.deny(missing[1])
        return [describe_output(block.text("content"))]

    def _result(self, event: Event) -> list[str]:
        self.ended = True
        self._count(event)
        lines = []
        for denial in event.each("permission_denials"):
            lines += self.deny(describe_call(denial.text("tool_name"), denial["tool_input"]))
        if event.flag("is_error"):
            self.status = event.count("api_error_status") or None
            self._over_budget = event.text("subtype") == "error_max_budget_usd"
            lines += self.fail(event.text("result") or "\n".join(event.texts("errors")))
        elif event.text("result"):
            self.answer = Excerpt(event.text("result"))
        return lines

    def _count(self, event: Event) -> None:
        total_cost = event.number("total_cost_usd")
        if total_cost is None:
            return
        total_tokens, _ = _sum_models(event["modelUsage"])
        if event.has("model_usage_since_last_result"):
            tokens, cost = _sum_models(event["model_usage_since_last_result"])
        elif total_cost >= self._total_cost:  # the totals span the whole conversation
            tokens, cost = total_tokens.beyond(self._total_tokens), total_cost - self._total_cost
        else:
            tokens, cost = total_tokens, total_cost
        self._total_tokens, self._total_cost = total_tokens, total_cost
        self._tokens, self._cost = self._tokens.plus(tokens), (self._cost or 0) + cost

    def progress(self) -> Report:
        totals = {**self._total_tokens._asdict(), "cost": self._total_cost}
        report = replace(super().progress(), totals=totals)
        if self._cost is None:
            return report
        usage = as_usage(self._tokens)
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
