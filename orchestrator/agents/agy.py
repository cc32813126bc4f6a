"""Google's Antigravity CLI. Written from its published behaviour; never run against the CLI."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.agents.base import Agent, AgentState, Invocation, Report, Request, option
from orchestrator.agents.events import JsonObject
from orchestrator.agents.gemini import protect_gemini_settings
from orchestrator.agents.own_folder import cli_folder, protect_settings
from orchestrator.agents.stream import StreamReader, describe_call, describe_output
from orchestrator.agents.text import BoundedText
from orchestrator.agents.usage import Tokens


class Agy(Agent):
    name = executable = "agy"
    install_hint = "Install it as https://github.com/google-antigravity/antigravity-cli describes."

    def state(self, env: Mapping[str, str]) -> AgentState:
        folder = cli_folder(env, "HOME") / ".gemini"
        shared = protect_gemini_settings(folder)
        own = protect_settings(folder / "antigravity-cli", if_present=("settings.json", "plugins"))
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

    def reader(self, request: Request) -> StreamReader:
        return AgyReader(request)


def _tokens(usage: JsonObject) -> Tokens:
    cached = usage.count("cache_read_tokens")
    return Tokens(usage.count("input_tokens") + cached, cached, usage.count("output_tokens"))


class AgyReader(StreamReader):
    name = "agy"
    login_hint = "Run `agy` and log in, then follow up."
    _timed_out = False

    def handle(self, event: JsonObject) -> list[str]:
        self.set_conversation(event.text("conversation_id"))
        match event.text("event"):
            case "step_update":
                return self._step(event["step_update"])
            case "result":
                return self._result(event["result"])
        return []

    def _step(self, step: JsonObject) -> list[str]:
        match step.text("step_type"), step.text("state"):
            case "agent_response", state:
                if state == "DONE":
                    total = self.total_tokens.plus(_tokens(step["usage"]))
                    self.count_total(total, one_request=True)
                return self.add_text(step.text("text_delta"))
            case "tool", "ACTIVE":
                self.answer = BoundedText()
                call = describe_call(step.text("tool_name"), step["tool_info"]["parameters"])
                return [*self.end_message(), call]
            case "tool", _:
                info = step["tool_info"]
                return [describe_output(info.text("output") or info.text("error"))]
        return []

    def _result(self, result: JsonObject) -> list[str]:
        self.ended = True
        self.set_conversation(result.text("conversation_id"))
        self.count_total(_tokens(result["usage"]), one_request=False)
        self._timed_out = result.text("finished_reason") == "print_timeout"
        lines = self.end_message()
        if response := result.text("response"):
            self.answer = BoundedText(response)
            self.counted_bytes = max(self.counted_bytes, len(response.encode()))
        for action in result.each("denied_actions"):
            lines += self.deny(action.text("display_name") or action.text("action"))
        if result.text("status") != "SUCCESS":
            lines += self.fail(result.text("error") or result["error"].text("message"))
        return lines

    def progress(self) -> Report:
        report = super().progress()
        return replace(report, totals=self.total_tokens._asdict(), timed_out=self._timed_out)
