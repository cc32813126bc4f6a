"""All that running a job needs, with no database: a cluster worker has the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from signal import Signals
from typing import NamedTuple, Protocol

from orchestrator.errors import NextStep
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.models import Status
from orchestrator.jobs.records import AdvisedProblem, JobRecord, problem
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.workspace import Found, Workspace


class Stop(NamedTuple):
    """Why a run ends before its agent is done, and with which signal."""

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


def killed(signal_name: str) -> Stop:
    return Stop("killed", None, Signals[signal_name])


class Stopped(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Events(Protocol):
    """The way between a running job and whoever keeps its record."""

    @property
    def descriptors(self) -> Sequence[int]:
        """One of these is readable when `stop` has news."""

    def stop(self) -> Stop | None: ...

    def log(self, text: str) -> None: ...

    def checkpoint(self, job: JobRecord) -> None:
        """Store the record: after a crash, recovery starts from here."""

    def daily_budget_left(self) -> float | None: ...

    def take_present_commands(self, job: JobRecord) -> None:
        """Hold the job to the repository's commands, if those have changed and are trusted."""


class Unattended:
    """For work that nobody can stop, and whose record does not change."""

    descriptors: Sequence[int] = ()

    def stop(self) -> Stop | None:
        return None

    def log(self, text: str) -> None:
        pass

    def checkpoint(self, job: JobRecord) -> None:
        pass

    def take_present_commands(self, job: JobRecord) -> None:
        pass

    def daily_budget_left(self) -> float | None:
        return None


@dataclass
class RunContext:
    """`job` is changed as the work goes on. `seen` is what its worktree holds, if known."""

    job: JobRecord
    home: Home
    settings: Settings
    events: Events
    briefing: str = ""  # what the jobs that it waited for have done
    seen: Found | None = None
    other_code: list[str] = field(default_factory=list)  # that its environment still leads to

    @property
    def workspace(self) -> Workspace:
        return Workspace.of(self.home, self.job)

    @property
    def files(self) -> JobFiles:
        return self.home.job_files(self.job.id)

    def checkpoint(self) -> None:
        self.events.checkpoint(self.job)

    def raise_if_stopped(self) -> None:
        if stop := self.events.stop():
            raise Stopped(stop)
