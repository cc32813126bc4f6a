"""A job that `reviews` another, and what it starts from."""

from dataclasses import dataclass, replace

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import JobRecord, Reviewed
from orchestrator.jobs.requests import StartRequest
from orchestrator.runs.critique import VERDICT_SCHEMA, material
from orchestrator.starting.starting_point import StartingPoint
from sandbox.git.repository import Checkout, find_checkout
from sandbox.overlay.lineage import Lineage, with_overlay
from sandbox.system.locks import locked

_NOT_FOR_A_REVIEW = ("base", "after", "scratch", "answer_schema", "reviewer")


@dataclass(frozen=True)
class Subject:
    """The job under review, as it was at the call."""

    job: JobRecord
    material: str

    @property
    def reviewed(self) -> Reviewed:
        lineage = self.job.lineage
        return Reviewed(job_id=self.job.id, base=lineage.base, head=lineage.head)

    @property
    def checkout(self) -> Checkout:
        """Its root, from which findings name their files."""
        job, repository = self.job, self.job.repository
        found = find_checkout(job.source) if job.source and job.source.is_dir() else None
        if found and found.repository.common_dir == job.common_dir:
            return found
        return Checkout(repository, repository.common_dir, None, "", None, None)

    @property
    def starting_point(self) -> StartingPoint:
        head, content = self.job.lineage.head, with_overlay(self.job.repository, self.job.lineage)
        lineage = Lineage(head, head, None if content == head else content)
        return StartingPoint(lineage, self.job.target)

    def applied_to(self, request: StartRequest) -> StartRequest:
        budgets = filter(None, [request.max_cost_usd, self.job.budget_left])
        return replace(
            request,
            access="read",
            answer_schema=VERDICT_SCHEMA,
            max_cost_usd=min(budgets, default=None),
            name=request.name or f"review-{self.job.name}"[:90],
        )


def find_subject(context: Context, request: StartRequest) -> Subject | None:
    if request.reviews is None:
        return None
    given = [name for name in _NOT_FOR_A_REVIEW if getattr(request, name)]
    if given := given + ['access "full"'] * (request.access == "full"):
        message = f"A job that reviews another only reads that one. Leave out {', '.join(given)}."
        raise SidebranchError("INVALID_ARGUMENT", message)
    job = context.job(request.reviews, to_change=True)
    with locked(context.home.job_lock(job.id)):
        job = context.store.get(job.id)
        job.require_settled()
        job.require_commits()
        job = current_work(context, job).job
    if job.lineage.base == job.lineage.head:
        message = f"reviews: job {job.id} is {job.review}, and has no change. Name a pending job."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.scratch and request.runner == "cluster":
        message = "reviews: a scratch job has no remote to travel through. Review it locally."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.is_out_of_money:
        raise SidebranchError(
            "BUDGET_EXCEEDED",
            f"A review counts toward the max_cost_usd of job {job.id}, which is spent."
            f" Start a read job with base={job.lineage.head} instead.",
        )
    return Subject(job, material(context.home.job_files(job.id), job))
