"""The interface between the runner and an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from orchestrator.jobs.models import Access, CostSource, Usage


@dataclass(frozen=True)
class Request:
    """The inputs of one run.

    `max_cost_usd` is what it may spend, and `totals_before` is the previous `Report.totals`.
    `checkouts` are the user's checkout that the job was started from, then the main one. `handouts`
    is a folder that the agent can read and not write.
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
        return [each for each in (self.worktree, self.attachments) if each and each != self.cwd]

    @property
    def users_folders(self) -> list[Path]:
        """Return the user's equivalent of `cwd`, followed by the checkouts."""
        subfolder = self.cwd.relative_to(self.worktree)
        return [*(each / subfolder for each in self.checkouts[:1]), *self.checkouts]


@dataclass(frozen=True)
class Invocation:
    """A command line. `env` holds changes to the environment, where None removes a variable."""

    argv: list[str]
    stdin: bytes = b""
    env: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class AgentState:
    """The paths that a confined CLI must be able to write, and those that it may only read.

    Where no mount can protect a path, changes to it are reverted, except below `unwatched`.
    """

    writable: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    unwatched: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Failure:
    """Why a run failed. `try_another` means that a fallback agent may succeed.

    It `is_limit` if waiting may help: until `resets_at`, where the CLI has said when.
    """

    code: str
    message: str
    try_another: bool = False
    unknown_conversation: bool = False
    is_limit: bool = False
    resets_at: datetime | None = None


@dataclass(frozen=True)
class Report:
    """The result of one run. `totals` holds the CLI's counts for the whole conversation."""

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
    """Parses one run's stdout in bounded memory, and never raises on bad output."""

    counted_bytes = 0
    """How much the CLI would have printed without its JSON stream."""

    @abstractmethod
    def feed(self, line: bytes) -> list[str]:
        """Parse a line, or a piece of a long one, and return lines for the activity log."""

    @abstractmethod
    def progress(self) -> Report:
        """Return the report so far. The cost can grow between lines, so poll this too."""

    @abstractmethod
    def finish(self, exit_code: int | None, stderr_tail: str) -> Report: ...


class Process(Protocol):
    """An agent's running process, which is confined and subject to the job's limits."""

    steer: Callable[[str], None] | None
    """Set while the agent can take a message in mid-turn. Without it, a message stops the agent."""
    wind_down: Callable[[], None] | None
    """Set while there is a better way than a signal to end the turn."""

    def expect_exit(self) -> None:
        """End the process if it does not exit soon."""

    def send(self, data: bytes | None) -> None:
        """Write to stdin, or close it if `data` is None."""

    def lines(self) -> Iterator[list[bytes]]:
        """Yield the lines of stdout in batches until exit. A long line comes in pieces."""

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
    arguments: tuple[str, ...] = ()
    install_hint: str
    is_command = False
    """Whether this is a user's command, with no approvals or sandbox of its own."""
    can_resume = True
    enforces_read = True
    """Whether the CLI enforces the access "read" without our confinement."""
    survives_interrupt = True
    """Whether a SIGINT leaves its conversation intact. If not, it is stopped with SIGKILL."""
    ignores: tuple[str, ...] = ()
    """The arguments of `start_job` that have no effect on this agent."""
    cli: "Agent | None" = None
    """The built-in CLI that an entry in the user's config runs. It has that one's login."""
    instruction_files: tuple[str, ...] = ("AGENTS.md",)
    login_keys: tuple[str, ...] = ()
    """Top-level keys by which a JSON file is known as a login of this CLI."""

    def can_run_commands(self, access: Access, confined: bool) -> bool:
        return access == "full" or (access == "edit" and confined)

    def sandbox_fault(self) -> str | None:
        """Return why the CLI's own sandbox, which unconfined jobs need, can't start here."""
        return None

    def state(self, env: Mapping[str, str]) -> AgentState:
        """Return the CLI's own paths for a confined run, and create those that a mount needs."""
        return self.cli.state(env) if self.cli else AgentState()

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        """Return the files in which the CLI stores a token that it refreshes."""
        return []

    def login_expiry(self, env: Mapping[str, str]) -> float | None:
        """Return the Unix time at which the stored token expires, if that is known."""
        return None

    def declined_keys(self, env: Mapping[str, str]) -> list[str]:
        """Return the variables with an API key that the user has told the CLI not to use."""
        return []

    def take_turn(self, request: Request, start: StartProcess) -> Report:
        """Send the prompt and read until the CLI exits. A CLI with a dialogue overrides this."""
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
    """Return `name=value` as one argument, so that a value may start with a dash."""
    return [] if value is None else [f"{name}={value}"]
