"""The argument and the results of a route's handler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.methods import invalid_arguments
from orchestrator.review.job_view import JobView
from orchestrator.service import Service
from orchestrator.web.freshness import ViewCache
from orchestrator.web.outcomes import Notice, SlowActions

Count = Annotated[int, Field(ge=0, lt=2**31)]
# What was typed in a field that may be left empty.
Typed = Annotated[str | None, AfterValidator(lambda text: (text or "").strip() or None)]
ActionResult = dict[str, Any]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ById(Arguments):
    id: str


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class PageRequest:
    """A request from the page. `given` is its query, or the JSON body of an action.

    `look` says when to read worktrees. A GET never does, since that records edits made by hand.
    """

    service: Service
    context: Context
    cache: ViewCache
    slow: SlowActions
    job_id: str
    given: object
    look: Literal["now", "when due"] | None = None

    def arguments(self, model: type[A]) -> A:
        try:
            return model.model_validate(self.given)
        except ValidationError as error:
            raise invalid_arguments(error) from None

    def job(self) -> JobRecord:
        return self.context.store.get(self.job_id)

    def name_of(self, job_id: str) -> str:
        return self.context.store.get(job_id).name

    def recorded(self, job_id: str) -> JobView:
        return JobView.of_record(self.context, self.context.store.get(job_id))

    def see_to_the_end(self, title: str, work: Callable[[], Notice]) -> ActionResult:
        """Answer with the result of work on the job, or if it takes long, leave it to a report."""
        ended = self.slow.start(title, [self.job_id], lambda: {self.job_id: work()}, wait=True)
        outcome = ended[self.job_id] if ended else None
        if isinstance(outcome, SidebranchError):
            raise outcome
        return say(outcome)

    def views(self, jobs: list[JobRecord], *, with_running: bool = True) -> list[JobView]:
        """Return the jobs' views: from their records, or with `look` from their worktrees."""
        views = [JobView.of_record(self.context, job) for job in jobs]
        if self.look is None:
            return views
        wanted = [each for each in views if not each.is_read and (each.job.settled or with_running)]
        read = self.cache.read(self.context, wanted, at_once=self.look == "now")
        return [read.get(each.job.id, each) for each in views]


@dataclass(frozen=True)
class Html:
    template: str
    values: dict[str, Any]


def say(notice: Notice | None = None) -> ActionResult:
    return {"html": Html("outcome.html", {"outcome": notice})} if notice else {}
