"""What the page may send, and what a route's function is given."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.methods import invalid_arguments
from orchestrator.service import Service
from orchestrator.web.files import FileDiff, file_diff
from sandbox.git.client import GitError

Commit = Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Commits(Arguments):
    base: Commit
    head: Commit


class OneFile(Commits):
    index: Count


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Call:
    """`given` is the query of a GET, or the JSON of a POST."""

    service: Service
    context: Context
    job_id: str
    given: object

    def arguments(self, model: type[A]) -> A:
        try:
            return model.model_validate(self.given)
        except ValidationError as error:
            raise invalid_arguments(error) from None

    def job(self) -> JobRecord:
        return self.context.store.get(self.job_id)

    def file(self, which: OneFile) -> FileDiff:
        try:
            return file_diff(self.job().repository, which.base, which.head, which.index)
        except GitError as error:
            raise unreadable_commits(error) from error


def unreadable_commits(error: GitError) -> SidebranchError:
    return SidebranchError(
        "GIT_FAILED",
        "These changes can't be read. The job may have been purged or have expired, or its"
        f" repository moved; run sidebranch there and reload. ({error.reason})",
    )


@dataclass(frozen=True)
class View:
    template: str
    values: dict[str, Any]
