"""What the readers of the CLIs' JSON streams share."""

import re
from abc import abstractmethod
from dataclasses import replace

from orchestrator.agents.base import Failure, Reader, Report, Request
from orchestrator.agents.events import Event
from orchestrator.agents.failures import explain, how_it_ended
from orchestrator.agents.ledger import Ledger, as_usage
from orchestrator.agents.text import Excerpt, clip, tail

# An id goes into a command line and a file pattern.
_CONVERSATION_ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)
_MAX_DENIED = 20
_SUBJECT_KEYS = ("command", "file_path", "path", "pattern", "url", "query", "description")


class StreamReader(Reader):
    name: str
    login: str
    """What to do when the login is refused."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.before = Event(dict(request.totals_before) if request.conversation_id else None)
        self.conversation_id = request.conversation_id
        self.model = request.model
        self.answer = Excerpt()
        self.ledger = Ledger()
        self.ended = False
        self.error = ""
        self.status: int | None = None
        self._denied: list[str] = []
        self._stray = ""
        self._unlogged = ""

    @abstractmethod
    def handle(self, event: Event) -> list[str]:
        """Take one event; return its activity lines."""

    def feed(self, line: bytes) -> list[str]:
        return self.take(Event.parse(line), line)

    def take(self, event: Event, line: bytes) -> list[str]:
        if event:
            return [entry for entry in self.handle(event) if entry]
        self.counted_bytes += len(line)
        text = clip(line.decode(errors="replace"))
        self._stray = tail(f"{self._stray}\n{text}")
        return [text] if text else []

    def progress(self) -> Report:
        cost = self.ledger.cost
        return Report(
            summary=str(self.answer) or None,
            conversation_id=self.conversation_id,
            model=self.model,
            usage=as_usage(self.ledger.tokens),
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
        ending = f"it {how_it_ended(exit_code)}{'' if self.ended else ' without a result'}."
        said = self.error or f"{ending}\n{tail(stderr_tail.strip() or self._stray, 1500)}"
        return explain(self.name, said, status=self.status, login=self.login)

    def begin(self, conversation_id: str) -> None:
        if _CONVERSATION_ID.fullmatch(conversation_id):
            self.conversation_id = conversation_id

    def use_model(self, model: str) -> None:
        self.model = model[:128] or self.model

    def say(self, text: str) -> list[str]:
        """A whole message. The last one is the summary."""
        self.answer = Excerpt(text)
        self.counted_bytes += len(text.encode())
        return [clip(text)]

    def say_more(self, text: str) -> list[str]:
        """A piece of a message; it is logged line by line."""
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


def subject_of_call(arguments: Event) -> str:
    return next(filter(None, map(arguments.text, _SUBJECT_KEYS)), "")


def describe_call(tool: str, arguments: Event) -> str:
    return clip(f"{tool} {subject_of_call(arguments)}", 500)


def describe_output(output: str) -> str:
    """The end of a tool's output, indented under its call."""
    return "\n".join(f"  {line}" for line in tail(output, 600).splitlines())
