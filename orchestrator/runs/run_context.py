"""The context of a running job. It uses no database, so a cluster worker has the same."""

from dataclasses import dataclass

from orchestrator.checkouts.admission import require_confinement
from orchestrator.checkouts.session import CommandContext, Events, Session, Stop, job_variables
from orchestrator.errors import NextStep
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec, JobRecord, problem
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.workspace import Workspace, WorkspaceContent


class JobEvents(Events):
    """The link between a running job and whoever keeps its record."""

    def checkpoint(self, job: JobRecord) -> None:
        """Store the record. After a crash, recovery starts from here."""

    def daily_budget_left(self) -> float | None:
        return None

    def take_present_commands(self, job: JobRecord) -> None:
        """Give the job the repository's commands, if those have changed and are trusted."""

    def after_prepare(self, job: JobRecord) -> None:
        pass

    def find_checks(self, spec: CheckoutSpec, key: str) -> list[CheckResult]:
        return []

    def save_checks(self, job: JobRecord, key: str, results: list[CheckResult]) -> None:
        pass


@dataclass
class RunContext:
    """A running job. `job` changes as it goes, and `seen` is what its worktree holds, if known."""

    job: JobRecord
    home: Home
    settings: Settings
    events: JobEvents
    briefing: str = ""  # what the jobs that it waited for have done
    seen: WorkspaceContent | None = None

    @property
    def workspace(self) -> Workspace:
        return Workspace.of(self.home, self.job)

    @property
    def files(self) -> JobFiles:
        return self.home.job_files(self.job.id)

    @property
    def session(self) -> Session:
        job, seconds = self.job, self.job.run.timeout_seconds
        variables = job_variables(job.id, job.lineage.base, job.port)
        return Session(self.home, self.settings, self.events, seconds, variables, job)

    def in_worktree(self) -> CommandContext:
        """Return the context for commands in the job's own worktree."""
        require_confinement(self.settings, self.job)
        return CommandContext(self.session, self.workspace, self.job.lineage.base, self._import_git)

    def checkpoint(self) -> None:
        self.events.checkpoint(self.job)

    def _import_git(self) -> None:
        if not self.job.repository.exists:
            self.checkpoint()  # which learns where it went, if a caller has been there
        self.workspace.import_private_git(self.job)


def timed_out(context: RunContext) -> Stop:
    cause = f"The job was stopped at its time limit of {context.job.run.timeout_seconds:g} s."
    step = NextStep(
        "Its work so far is kept: review it, or go on with {follow_up} and a longer"
        " {timeout_seconds}."
    )
    return Stop("timeout", problem("TIMEOUT", cause, step))
