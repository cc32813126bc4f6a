"""What the runner asks of an agent, and gets back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from orchestrator.jobs.models import Access, CostSource, Usage


@dataclass(frozen=True)
class Request:
    """One run. `max_cost_usd` is what it may spend; `totals_before` the last `Report.totals`.

    `checkouts` are the user's folders that the worktree stands for: the one that the job was
    started from, then the main one. `handouts` is a folder that the agent can read and not write.
    """

    prompt: str
    prompt_file: Path
    worktree: Path
    cwd: Path
    access: Access
    confined: bool
    model: str | None = None
    reasoning_effort: str | None = None
    conversation_id: str | None = None
    max_cost_usd: float | None = None
    timeout_seconds: float = 1800
    env: Mapping[str, str] = field(default_factory=dict)
    totals_before: Mapping[str, Any] = field(default_factory=dict)
    checkouts: tuple[Path, ...] = ()
    handouts: Path | None = None
    attachments: Path | None = None  # their folder
    images: Mapping[Path, str] = field(default_factory=dict)  # with their media types

    @property
    def other_folders(self) -> list[Path]:
        """What the agent needs besides the folder in which it starts."""
        return [each for each in (self.worktree, self.attachments) if each and each != self.cwd]

    @property
    def users_folders(self) -> list[Path]:
        """Where the user would start the CLI for this task, then the checkouts."""
        subfolder = self.cwd.relative_to(self.worktree)
        return [*(each / subfolder for each in self.checkouts[:1]), *self.checkouts]


@dataclass(frozen=True)
class Invocation:
    """`env` holds changes to the environment; None removes a variable."""

    argv: list[str]
    stdin: bytes = b""
    env: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class AgentState:
    """What a confined CLI must be able to write, and the paths that it may only read.

    Where no mount holds `protected`, changes there are put back, but for those in `unwatched`.
    """

    writable: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    unwatched: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Failure:
    """`try_another`: the provider is at fault, not the task, so a fallback agent may succeed."""

    code: str
    message: str
    try_another: bool = False
    unknown_conversation: bool = False


@dataclass(frozen=True)
class Report:
    """Usage and cost are this run's alone. `totals` holds the CLI's running counts, as JSON."""

    summary: str | None = None
    conversation_id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    cost_source: CostSource | None = None
    totals: dict[str, Any] = field(default_factory=dict)
    failure: Failure | None = None
    cli_error: str = ""
    timed_out: bool = False
    denied: list[str] = field(default_factory=list)


class Reader(ABC):
    """Follows one run's stdout, in bounded memory. No output makes it raise."""

    counted_bytes = 0
    """How much the CLI would have printed without its JSON stream."""

    @abstractmethod
    def feed(self, line: bytes) -> list[str]:
        """Take a line, or a piece of a very long one; return lines for the activity log."""

    @abstractmethod
    def progress(self) -> Report:
        """What is known so far. Cost can grow between lines, so ask on a timer too."""

    @abstractmethod
    def finish(self, exit_code: int | None, stderr_tail: str) -> Report: ...


class Process(Protocol):
    """An agent's process, confined and held to the job's limits."""

    steer: Callable[[str], None] | None
    """Set while the agent can take a message in mid-turn. Without it, a message stops the agent."""
    wind_down: Callable[[], None] | None
    """Set while there is a better way than a signal to end the turn."""

    def expect_exit(self) -> None:
        """Its work is done: end it if it lingers."""

    def send(self, data: bytes | None) -> None:
        """None closes its input."""

    def lines(self) -> Iterator[list[bytes]]:
        """Its stdout until it exits, as it arrives. A very long line comes in pieces."""

    def log(self, activity: Iterable[str]) -> None: ...

    @property
    def exit_code(self) -> int: ...

    @property
    def stderr_tail(self) -> str: ...


# The reader is asked for the cost and the amount of output, while the process runs.
StartProcess = Callable[[Invocation, Reader], AbstractContextManager[Process]]


class Agent(ABC):
    name: str
    executable: str
    install_hint: str
    is_command = False
    """It is a command that the user wrote, with no approvals or sandbox of its own."""
    can_resume = True
    holds_to_read = True
    """Without our confinement, it still keeps to the access "read"."""
    survives_interrupt = True
    """Its conversation is whole after a SIGINT. If not, it is killed outright."""
    ignores: tuple[str, ...] = ()
    """The arguments of a start that mean nothing to it."""

    def can_run_commands(self, access: Access, confined: bool) -> bool:
        return access == "full" or (access == "edit" and confined)

    def sandbox_fault(self) -> str | None:
        """Why the CLI's own sandbox, which an unconfined job needs, can't start here."""
        return None

    def state(self, env: Mapping[str, str]) -> AgentState:
        """For a confined run. Creates the paths that are missing: a mount needs something there."""
        return AgentState()

    def take_turn(self, request: Request, start: StartProcess) -> Report:
        """Say all at the start, then listen. An agent with a two-way protocol has its own."""
        invocation, reader = self.invocation(request), self.reader(request)
        with start(invocation, reader) as process:
            process.send(invocation.stdin)
            process.send(None)
            for lines in process.lines():
                process.log(text for line in lines for text in reader.feed(line))
        return reader.finish(process.exit_code, process.stderr_tail)

    @abstractmethod
    def invocation(self, request: Request) -> Invocation: ...

    @abstractmethod
    def reader(self, request: Request) -> Reader: ...


def option(name: str, value: object) -> list[str]:
    """One argument, so that a value which starts with a dash stays a value."""
    return [] if value is None else [f"{name}={value}"]


def encoded(prompt: str) -> bytes:
    return prompt.encode(errors="replace")
