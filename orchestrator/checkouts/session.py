"""The context that a command runs in, and how it learns that it must stop."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from signal import Signals
from typing import NamedTuple

from orchestrator.errors import NextStep
from orchestrator.jobs.home import Home
from orchestrator.jobs.models import Status
from orchestrator.jobs.records import AdvisedProblem, CheckoutSpec, Warned, problem
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.workspace import ManagedCheckout

JOB_VARIABLES = ("SIDEBRANCH_JOB_ID", "SIDEBRANCH_BASE", "SIDEBRANCH_PORT")
TASK_VARIABLE, CHECKOUT_VARIABLE = "SIDEBRANCH_TASK", "SIDEBRANCH_CHECKOUT"


def job_variables(job_id: str, base: str, port: int | None) -> dict[str, str]:
    return dict(zip(JOB_VARIABLES, (job_id, base, str(port)), strict=True))


class Stop(NamedTuple):
    """Why a command must end early, and with which signal."""

    status: Status
    error: AdvisedProblem | None = None
    signal: Signals = Signals.SIGTERM


INTERRUPTED = Stop(
    "interrupted",
    problem(
        "INTERRUPTED",
        "The job's processes were ended from outside.",
        NextStep("Its work so far is kept: review it, or go on with {follow_up}."),
    ),
)


class Stopped(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


def killed(signal_name: str) -> Stop:
    return Stop("killed", None, Signals[signal_name])


class Events:
    """The link between running commands and their task. By default nobody listens."""

    task_id = ""  # marks its processes, so that they are found after a crash
    descriptors: Sequence[int] = ()  # one is readable when `stop` has news

    def stop(self) -> Stop | None:
        return None

    def log(self, text: str) -> None:
        pass

    def before_setup(self, spec: CheckoutSpec) -> None:
        pass

    def raise_if_stopped(self) -> None:
        if stop := self.stop():
            raise Stopped(stop)


@dataclass
class Session:
    """The settings of a series of commands. `variables` name their job; `warned` gets warnings."""

    home: Home
    settings: Settings
    events: Events
    timeout_seconds: float = 1800
    variables: Mapping[str, str] = field(default_factory=dict)
    warned: Warned = field(default_factory=Warned)


@dataclass
class CommandContext:
    """A session in one checkout, which was made from `commit`.

    `close_git` takes in the private git directory after a confined command. A checkout that
    `is_pooled` sees nothing that an agent can write.
    """

    session: Session
    checkout: ManagedCheckout
    commit: str
    close_git: Callable[[], object]
    is_pooled: bool = False
    is_setup: bool = False
    is_users_own: bool = False  # the repository's setup, on a commit that no job wrote
    other_code: list[str] = field(default_factory=list)  # that its environment still leads to


class TimeLimit:
    """Watches a command for a kill and for the time limit. `stop` says which came."""

    def __init__(self, events: Events, seconds: float) -> None:
        self.descriptors = events.descriptors
        self.stop: Stop | None = None
        self._events, self._deadline = events, time.monotonic() + seconds

    def stop_signal(self) -> Signals | None:
        self.stop = self.stop or self._events.stop() or self.overstepped()
        return self.stop.signal if self.stop else None

    def overstepped(self) -> Stop | None:
        return Stop("timeout") if time.monotonic() >= self._deadline else None
