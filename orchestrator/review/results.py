"""The results of the reviewing methods. These fields are public: add to them, never change them."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.models import Awaited, Job, ManyJobs, Model, OneJob, Problem, Strategy
from orchestrator.review.standing import UnderWay

# The warnings that may be news to whoever has just merged.
AFTER_A_MERGE = (
    "WORKTREE_KEPT",
    "ATTEMPT_KEPT",
    "ARGUMENT_IGNORED",
    "CONFIG_NOT_TRUSTED",
    "TESTS_MAIN_CHECKOUT",
    "SETUP_NEEDED",
)


class FileChange(Model):
    path: str
    old_path: str | None
    change: str
    insertions: int
    deletions: int
    binary: bool


class Blocker(Model):
    code: str
    message: str
    paths: list[str]


class AdvisedBlocker(Blocker):
    """A blocker with its next step, for our front ends. Callers' JSON leaves the step out."""

    step: NextStep | None

    @classmethod
    def of(cls, refusal: SidebranchError) -> "AdvisedBlocker":
        paths = refusal.details.get("paths", [])
        return cls(code=refusal.code, message=refusal.message, step=refusal.step, paths=paths)


class Conflict(Model):
    job_id: str
    name: str
    paths: list[str]


class Review(Model):
    """A job's review. `under_way` is the task of a settled job, and `landed_on` a branch."""

    job: Job
    files: list[FileChange]
    next_cursor: str | None
    blockers: list[Blocker]
    strategies: list[Strategy]
    conflicts_with: list[Conflict]
    under_way: UnderWay | None = None
    landed_on: str | None = None


T = TypeVar("T")
_IfAny = Annotated[T | None, Field(exclude_if=lambda value: value is None)]  # else not in the JSON


class Brief(Model):
    """Enough to decide on a settled job. `more_files` counts those that did not fit."""

    files: _IfAny[list[FileChange]] = None
    more_files: _IfAny[int] = None
    blockers: _IfAny[list[Blocker]] = None
    conflicts_with: _IfAny[list[Conflict]] = None
    diff: _IfAny[str] = None


class Started(Brief, OneJob):
    """A started job, with its brief if it has settled within `wait_seconds`."""

    @classmethod
    def of(cls, awaited: "AwaitedReviews") -> "Started":
        [job] = awaited.jobs
        return cls(job=job, **dict((awaited.reviews or {}).get(job.id, ())))


class AwaitedReviews(Awaited):
    reviews: _IfAny[dict[str, Brief]] = None


class Planned(ManyJobs):
    """A plan's jobs, with their briefs if the call has waited."""

    pending_ids: _IfAny[list[str]] = None
    reviews: _IfAny[dict[str, Brief]] = None


class DiffPage(Model):
    diff: str
    next_cursor: str | None


class ComparedFile(Model):
    """A file, with the change of each job that touched it, by job id."""

    path: str
    changes: dict[str, str]
    identical: bool


class Comparison(Model):
    """Jobs side by side. `more_files` did not fit; `blocked_by` has blockers' codes by job id."""

    jobs: list[Job]
    files: list[ComparedFile]
    more_files: int = 0
    blocked_by: dict[str, list[str]] = {}


class Merged(Model):
    job: Job
    commit: str | None
    operation_id: str | None
    pending: bool
    not_recoverable: list[str] = []


class Landed(Model):
    """A job's result in a batch. Its JSON has either `error`, or `commit` and `operation_id`."""

    job_id: str
    name: str | None = None
    commit: str | None = None
    operation_id: str | None = None
    warnings: list[Problem] = []
    not_recoverable: list[str] = []
    error: dict[str, Any] | None = None

    @classmethod
    def of(cls, job_id: str, name: str | None, result: Merged | SidebranchError) -> "Landed":
        if isinstance(result, SidebranchError):
            return cls(job_id=job_id, name=name, **result.to_json())
        return cls(
            job_id=job_id,
            name=name,
            commit=result.commit,
            operation_id=result.operation_id,
            warnings=[each for each in result.job.warnings if each.code in AFTER_A_MERGE],
            not_recoverable=result.not_recoverable,
        )

    @model_serializer(mode="wrap")
    def _without_the_rest(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        always = () if self.error else ("commit", "operation_id")
        return {key: value for key, value in serialize(self).items() if value or key in always}


class Queued(Model):
    """A batch. `operation_id` undoes all of it. While it is `pending`, `progress` has its step."""

    results: list[Landed]
    pending: bool
    operation_id: _IfAny[str] = None
    progress: _IfAny[str] = None


class Checked(Model):
    job: Job
    pending: bool


class Ran(Model):
    """A command's exit code, which is None if it was stopped, and the end of its output."""

    job: Job
    exit_code: int | None
    output: str


class Published(Model):
    """A pushed job. `url` is its pull request, or else the page on which to open one."""

    job: Job
    remote: str
    branch: str
    commit: str
    url: str | None
    warnings: list[Problem]


class Discarded(Model):
    job: Job
    operation_id: str | None
    not_recoverable: list[str] = []


class Undone(Model):
    operation_id: str
    description: str  # of what was taken back
    jobs: list[Job]
    warnings: list[Problem] = []


class KeptJob(Model):
    job_id: str
    reason: str


class Pruned(Model):
    """The jobs that a prune removed, and those `kept` as it could not do so safely."""

    jobs: list[Job]
    bytes_freed: int
    operation_id: str | None
    not_recoverable: list[str] = []
    kept: list[KeptJob] = []
