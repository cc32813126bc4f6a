"""The base class for readers of a CLI's JSON stream."""

import re
from abc import abstractmethod
from dataclasses import replace

from orchestrator.agents.base import Failure, Reader, Report, Request
from orchestrator.agents.events import JsonObject
from orchestrator.agents.failures import classify_failure, describe_exit
from orchestrator.agents.text import BoundedText, clip, tail
from orchestrator.agents.usage import Tokens, UsageMeter

# An id goes into a command line and a file pattern.
_CONVERSATION_ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)
_MAX_DENIED = 20
_SUBJECT_KEYS = ("command", "file_path", "path", "pattern", "url", "query", "description")


class StreamReader(Reader):
    name: str
    login_hint: str

    def __init__(self, request: Request) -> None:
        self.request = request
        self.totals_before = JsonObject(
            dict(request.totals_before) if request.conversation_id else None
        )
        self.total_tokens = Tokens(
            *map(self.totals_before.count, Tokens._fields)
        )  # of the conversation
        self.conversation_id = request.conversation_id
        self.model = request.model
        self.answer = BoundedText()
        self.meter = UsageMeter()
        self.ended = False
        self.error = ""
        self.status: int | None = None
        self.resets_at: float | None = None  # the Unix time at which a usage limit ends
        self._denied: list[str] = []
        self._plain_output = ""
        self._unlogged = ""

    @abstractmethod
    def handle(self, event: JsonObject) -> list[str]:
        """Process one event, and return its lines for the activity log."""

    def feed(self, line: bytes) -> list[str]:
        return self.take(JsonObject.parse(line), line)

    def take(self, event: JsonObject, line: bytes) -> list[str]:
        if event:
            return [entry for entry in self.handle(event) if entry]
        self.counted_bytes += len(line)
        text = clip(line.decode(errors="replace"))
        self._plain_output = tail(f"{self._plain_output}\n{text}")
        return [text] if text else []

    def progress(self) -> Report:
        cost = self.meter.cost
        return Report(
            summary=str(self.answer) or None,
            conversation_id=self.conversation_id,
            model=self.model,
            usage=self.meter.tokens.as_usage(),
            cost_usd=cost,
            cost_source=None if cost is None else "estimated",
            cli_error=self.error,
            denied=list(self._denied),
        )

    def finish(self, exit_code: int | None, stderr_tail: str) -> Report:
        if self.ended and exit_code == 0 and not self.error:
            return self.progress()
        return replace(self.progress(), failure=self.failure(exit_code, stderr_tail))

    def failure(self, exit_code: int | None, stderr_tail: str) -> Failure:
        ending = f"it {describe_exit(exit_code)}{'' if self.ended else ' without a result'}."
        said = self.error or f"{ending}\n{tail(stderr_tail.strip() or self._plain_output, 1500)}"
        return classify_failure(self.name, said, self.status, self.login_hint, self.resets_at)

    def set_conversation(self, conversation_id: str) -> None:
        if _CONVERSATION_ID.fullmatch(conversation_id):
            self.conversation_id = conversation_id

    def use_model(self, model: str) -> None:
        self.model = model[:128] or self.model

    def count_total(self, total: Tokens, *, one_request: bool) -> None:
        """Charge this run with the growth of the conversation's token count."""
        growth = total.minus(self.total_tokens)
        self.total_tokens = self.total_tokens.plus(growth)
        self.meter.add(self.model, growth, one_request=one_request)

    def set_message(self, text: str) -> list[str]:
        """Make a whole message the summary, and return its log lines."""
        self.answer = BoundedText(text)
        self.counted_bytes += len(text.encode())
        return [clip(text)]

    def add_text(self, text: str) -> list[str]:
        """Append a piece of a message to the summary, and return the lines that it completes."""
        data = text.encode()
        self.answer.add(data)
        self.counted_bytes += len(data)
        self._unlogged += text
        if len(self._unlogged) > 2000:
            return self.end_message()
        lines, _, self._unlogged = self._unlogged.rpartition("\n")
        return [lines]

    def end_message(self) -> list[str]:
        text, self._unlogged = self._unlogged, ""
        return [clip(text)]

    def deny(self, what: str) -> list[str]:
        what = clip(what, 200)
        if what not in self._denied and len(self._denied) < _MAX_DENIED:
            self._denied.append(what)
        return [f"denied: {what}"]

    def fail(self, message: str, status: int | None = None) -> list[str]:
        self.status = status
        self.error = clip(message) or "it reported an error and gave no reason."
        return [f"error: {self.error}"]


def subject_of_call(arguments: JsonObject) -> str:
    return next(filter(None, map(arguments.text, _SUBJECT_KEYS)), "")


def describe_call(tool: str, arguments: JsonObject) -> str:
    return clip(f"{tool} {subject_of_call(arguments)}", 500)


def describe_output(output: str) -> str:
    return "\n".join(f"  {line}" for line in tail(output, 600).splitlines())
