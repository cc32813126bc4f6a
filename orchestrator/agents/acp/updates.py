"""Reading an ACP agent's session updates: text, tool calls, tokens and cost."""

import re
import time
from dataclasses import dataclass, field, replace

from orchestrator.agents.acp.entries import AcpAgent
from orchestrator.agents.base import Failure, Report, Request
from orchestrator.agents.events import JsonObject, SessionFile
from orchestrator.agents.stream import StreamReader, describe_output, subject_of_call
from orchestrator.agents.text import BoundedText, clip
from orchestrator.agents.usage import Tokens

EDITS = ("edit", "delete", "move")
_MAX_OPEN_CALLS = 100
_CUT_SHORT = {
    "max_tokens": "its model ran out of tokens",
    "max_turn_requests": "it reached its limit of requests for one turn",
    "refusal": "its model refused the task",
    "cancelled": "it cancelled its turn",
}


@dataclass
class AcpToolCall:
    kind: str = "other"
    title: str = ""
    subject: str = ""
    paths: list[str] = field(default_factory=list)
    is_logged: bool = False
    is_denied: bool = False

    def __str__(self) -> str:
        if self.kind == "execute" and self.subject:
            return f"$ {self.subject}"
        subject = next(iter(self.paths), self.subject)
        return f"{self.kind} {subject}" if subject and self.kind != "other" else self.title


class SessionReader(StreamReader):
    def __init__(self, agent: AcpAgent, request: Request) -> None:
        super().__init__(request)
        self.name, self.login_hint, self._agent = agent.name, agent.login_hint, agent
        self.known_failure: Failure | None = None
        self._calls: dict[str, AcpToolCall] = {}
        self._last_text = ""
        self._session_file: SessionFile | None = None
        self._prompted_ms: float | None = None
        self._has_own_counts = False
        self._cost_before = self.totals_before.number("cost") or 0
        self._total_cost: float | None = None
        # These CLIs and their adapters count each turn by itself.
        counts_turns = agent.cli and agent.cli.name in ("codex", "claude", "gemini")
        self._usage_covers = "turn" if counts_turns else agent.usage_covers
        if self._usage_covers == "process":
            self.total_tokens = Tokens()

    def begin_prompt(self) -> None:
        """Start reading updates. Earlier ones are a replay of the conversation, or a greeting."""
        if self._prompted_ms is None:
            self._prompted_ms = time.time() * 1000
            self._session_file = self._agent.session_file(self.request, str(self.conversation_id))
        self.answer, self._last_text = BoundedText(), ""

    def handle(self, event: JsonObject) -> list[str]:
        if event.text("method") != "session/update" or self._prompted_ms is None:
            return []
        update = event["params"]["update"]
        match update.text("sessionUpdate"):
            case "agent_message_chunk":
                if usage := update["_meta"]["usage"]:
                    self._has_own_counts = True
                    self.meter.add(self.model, _tokens(usage), one_request=True)
                return self._text(update["content"].text("text"))
            case "tool_call":
                self.answer, self._last_text = BoundedText(), ""
                return [*self.end_message(), *self._log_call(update)]
            case "tool_call_update":
                return self._log_call(update)
            case "usage_update" if update["cost"].text("currency").upper() == "USD":
                self._total_cost = update["cost"].number("amount")
        return []

    def _text(self, text: str) -> list[str]:
        if self._agent.notice_text and re.match(self._agent.notice_text, text):
            self.counted_bytes += len(text)
            return [clip(text)]
        self._last_text = text[:2000] or self._last_text
        return self.add_text(text)

    def update_call(self, update: JsonObject) -> AcpToolCall:
        """Merge `update` into the tool call that it names, and return that call."""
        call = self._calls.setdefault(update.text("toolCallId")[:200], AcpToolCall())
        if len(self._calls) > _MAX_OPEN_CALLS:
            del self._calls[next(iter(self._calls))]
        call.kind = update.text("kind")[:20] or call.kind
        call.title = clip(update.text("title"), 500) or call.title
        call.subject = clip(subject_of_call(update["rawInput"]), 500) or call.subject
        places = (*update.each("locations"), *update.each("content"))
        paths = [path[:4096] for each in places[:100] if (path := each.text("path"))]
        call.paths = paths or call.paths
        return call

    def _log_call(self, update: JsonObject) -> list[str]:
        call, status, lines = self.update_call(update), update.text("status"), []
        is_over = status in ("completed", "failed")
        if not call.is_logged and (is_over or status == "in_progress" or call.subject):
            call.is_logged = True
            lines.append(str(call))
        if is_over and not call.is_denied:
            output = "\n".join(each["content"].text("text") for each in update.each("content"))
            lines.append(describe_output(output))
            if status == "failed" and call.kind in EDITS and self.request.access == "read":
                lines += self.deny(str(call))  # by our read-only mount
        return lines

    def count_result(self, result: JsonObject) -> None:
        """Count the tokens in a prompt's result, unless they are already counted or partial."""
        tokens = _tokens(result["usage"])
        if self._has_own_counts or self._usage_covers == "last_request" or not any(tokens):
            return
        if self._usage_covers == "turn" or any(self.total_tokens.minus(tokens)):
            self.total_tokens = Tokens()  # a count that fell has been started again
        self.count_total(tokens, one_request=False)

    def end_turn(self, stop_reason: str, *, stopped_by_us: bool) -> list[str]:
        """Decide whether the turn failed, since several agents report failure as a normal end."""
        self.ended, lines = True, self.end_message()
        pattern = self._agent.error_text
        if pattern and re.match(pattern, self._last_text):
            self.answer = BoundedText(str(self.answer).removesuffix(self._last_text.strip()))
            self.fail(self._last_text)
        elif stopped_by_us:
            pass  # the job tells of the stop, or warns of the refusal
        elif stop_reason in _CUT_SHORT:
            lines += self.fail(f"{_CUT_SHORT[stop_reason]}.")
        elif self._agent.fails_silently and not str(self.answer):
            message = (
                f"{self.name} ended its turn with no answer, as it does after a rate limit or a"
                f" refused login. Run {self._agent.executable} yourself to see which."
            )
            self.known_failure = Failure("AGENT_FAILED", message, try_another=True)
        return lines

    def progress(self) -> Report:
        if self._session_file and self._prompted_ms:
            self._agent.read_session_file(self._session_file, self, self._prompted_ms)
        report, total = super().progress(), self._total_cost
        totals = {**self.total_tokens._asdict(), "cost": total or self._cost_before}
        if not total:  # some report 0 for a model whose price they lack
            return replace(report, totals=totals)
        # The total spans the whole conversation, unless the agent has started it again.
        cost = total - self._cost_before if total >= self._cost_before else total
        return replace(report, cost_usd=cost, cost_source="reported", totals=totals)

    def finish(self, exit_code: int | None, stderr_tail: str) -> Report:
        """Return the final report. The exit status is ignored if the turn has ended."""
        report = self.progress()
        if self.known_failure and not self.error:
            return replace(report, failure=self.known_failure)
        return super().finish(0 if self.ended else exit_code, stderr_tail)


def _tokens(usage: JsonObject) -> Tokens:
    """Convert ACP usage. Its total shows whether cached and reasoning tokens were counted apart."""
    sent, output, total = map(usage.count, ("inputTokens", "outputTokens", "totalTokens"))
    read, written = usage.count("cachedReadTokens"), usage.count("cachedWriteTokens")
    beyond = total - sent - output - read - written
    if read > sent or beyond in (0, usage.count("thoughtTokens")):
        sent += read + written
    return Tokens(sent, read, max(output, total - sent))
