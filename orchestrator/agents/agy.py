"""Google's Antigravity CLI. Written from its published behaviour; never run against the CLI."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.agents.base import Agent, AgentState, Invocation, Reader, Report, Request, option
from orchestrator.agents.events import Event
from orchestrator.agents.gemini import guard_gemini_folder
from orchestrator.agents.ledger import Tokens
from orchestrator.agents.own_folder import guard, home
from orchestrator.agents.stream import StreamReader, describe_call, describe_output
from orchestrator.agents.text import Excerpt


class Agy(Agent):
    name = executable = "agy"
    install_hint = "Install it as https://github.com/google-antigravity/antigravity-cli describes."

    def state(self, env: Mapping[str, str]) -> AgentState:
        folder = home(env) / ".gemini"
        shared = guard_gemini_folder(folder)
        own = guard(folder / "antigravity-cli", always=(), if_present=("settings.json", "plugins"))
        return replace(shared, protected=shared.protected + own.protected)

    def invocation(self, request: Request) -> Invocation:
        if request.access == "read":
            access = ["--mode=plan", "--sandbox"]
        elif self.can_run_commands(request.access, request.confined):
            access = ["--dangerously-skip-permissions"]  # no flag allows just commands
        else:
            access = ["--mode=accept-edits"]
        effort = "low" if request.reasoning_effort == "minimal" else request.reasoning_effort
        # Older versions stop after five minutes unless told. Our own time-out comes first.
        minutes = math.ceil(request.timeout_seconds / 60) + 1
        argv = [
            *(self.executable, "--input-format=stream-json", "--output-format=stream-json"),
            *(f"--add-dir={request.worktree}", "--disable-slash-commands", *access),
            *option("--add-dir", request.attachments),
            f"--print-timeout={minutes}m",
            *option("--model", request.model),
            *option("--effort", effort),
            *option("--conversation", request.conversation_id),
        ]
        message = {"role": "user", "content": [{"type": "text", "text": request.prompt}]}
        return Invocation(argv, json.dumps({"event": "user", "message": message}).encode() + b"\n")

    def reader(self, request: Request) -> Reader:
        return _Reader(request)


def _tokens(usage: Event) -> Tokens:
    cached = usage.count("cache_read_tokens")
    return Tokens(usage.count("input_tokens") + cached, cached, usage.count("output_tokens"))


class _Reader(StreamReader):
    """Counts each finished reply, and at the end the rest of the conversation's total."""

    name = "agy"
    login = "Run `agy` and log in, then follow up."

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._counted = Tokens(*map(self.before.count, Tokens._fields))
        self._timed_out = False

    def handle(self, event: Event) -> list[str]:
        self.begin(event.text("conversation_id"))
        match event.text("event"):
            case "step_update":
                return self._step(event["step_update"])
            case "result":
                return self._result(event["result"])
        return []

    def _step(self, step: Event) -> list[str]:
        match step.text("step_type"), step.text("state"):
            case "agent_response", state:
                if state == "DONE":
                    self._count(_tokens(step["usage"]), one_request=True)
                return self.say_more(step.text("text_delta"))
            case "tool", "ACTIVE":
                self.answer = Excerpt()
                call = describe_call(step.text("tool_name"), step["tool_info"]["parameters"])
                return [*self.end_message(), call]
            case "tool", _:
                info = step["tool_info"]
                return [describe_output(info.text("output") or info.text("error"))]
        return []

    def _result(self, result: Event) -> list[str]:
        self.ended = True
        self.begin(result.text("conversation_id"))
        self._count(_tokens(result["usage"]).beyond(self._counted), one_request=False)
        self._timed_out = result.text("finished_reason") == "print_timeout"
        lines = self.end_message()
        if response := result.text("response"):
            self.answer = Excerpt(response)
            self.counted_bytes = max(self.counted_bytes, len(response.encode()))
        for action in result.each("denied_actions"):
            lines += self.deny(action.text("display_name") or action.text("action"))
        if result.text("status") != "SUCCESS":
            lines += self.fail(result.text("error") or result["error"].text("message"))
        return lines

    def _count(self, tokens: Tokens, *, one_request: bool) -> None:
        self._counted = self._counted.plus(tokens)
        self.ledger.add(self.model, tokens, one_request=one_request)

    def progress(self) -> Report:
        report = super().progress()
        return replace(report, totals=self._counted._asdict(), timed_out=self._timed_out)
