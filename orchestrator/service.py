"""The methods. A signature is the tool's schema, and a docstring its description.

Each method imports its own work, so that a command loads only what it uses.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from orchestrator import arguments as arg
from orchestrator.jobs.context import Context, FrontEnd
from orchestrator.jobs.home import Home
from orchestrator.jobs.limits import check_timeout, refuse_inside_job
from orchestrator.jobs.models import (
    AgentList,
    JobPage,
    LogPage,
    ManyJobs,
    OneJob,
    ReviewState,
    Status,
    Strategy,
)
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import (
    Accept,
    MergeJob,
    MergeRequest,
    PublishJob,
    StartAttempts,
    StartJob,
    StartJobs,
    StartRequest,
)
from orchestrator.jobs.store import Store
from orchestrator.methods import public_method, with_parameters_of
from orchestrator.review.results import (
    AwaitedReviews,
    Checked,
    Comparison,
    DiffPage,
    Discarded,
    Merged,
    Planned,
    Pruned,
    Published,
    Queued,
    Ran,
    Review,
    Started,
    Undone,
)
from orchestrator.tasks.launcher import launcher_for
from orchestrator.tasks.waiting import Wait, Watcher


class Orchestrator:
    """Runs and decides jobs for the repository at `cwd`. Refusals raise `SidebranchError`."""

    _front_end: FrontEnd = "python"

    def __init__(self, cwd: str | os.PathLike[str] | None = None) -> None:
        self._directory = Path(cwd or ".").absolute()
        self._home = Home.find()
        self._store = Store(self._home)
        self._watcher = Watcher(self._home, on_timer=self._context)

    def _context(self, *, to_change: bool = False) -> Context:
        """Begin a call: first finish whatever a crash left half done."""
        from orchestrator.operations.recovery import recover

        if to_change:
            refuse_inside_job(self._home)
        context = Context(self._home, self._store, self._directory, self._front_end)
        recover(context)
        return context

    def _start(self, *requests: StartRequest) -> list[JobRecord]:
        from orchestrator.starting.start import start_jobs

        return start_jobs(self._context(to_change=True), *requests)

    @public_method
    @with_parameters_of(StartJob)
    def start_job(self, given: StartJob) -> Started:
        """Hand one task to a coding agent, in its own git worktree. With wait_seconds, you get its
        diff and blockers if it settles in time: then merge_job. Else await_jobs with_review."""
        [job] = self._start_tasks([given], is_plan=False)
        return self._once_started(job, given.wait_seconds)

    def _once_started(self, job: JobRecord, seconds: float) -> Started:
        if not seconds and not job.settled:
            return Started(job=job.public())
        return Started.of(self.await_jobs([job.id], timeout_seconds=seconds, with_review=True))

    @public_method
    @with_parameters_of(StartJobs)
    def start_jobs(self, given: StartJobs) -> Planned:
        """Start several tasks at once, all or none. A task takes any argument of start_job, and its
        after may name other tasks. The other arguments are defaults for all. Next: await_jobs
        with_review, then merge_jobs."""
        from orchestrator.starting.plan import read_plan

        tasks = read_plan(given)
        jobs = self._start_tasks(tasks, is_plan=True)
        if not (seconds := max(task.wait_seconds for task in tasks)):
            return Planned(jobs=[job.public(listed=True) for job in jobs])
        ids = [job.id for job in jobs]
        return Planned(**dict(self.await_jobs(ids, timeout_seconds=seconds, with_review=True)))

    def _start_tasks(self, tasks: list[StartJob], *, is_plan: bool) -> list[JobRecord]:
        check_timeout(max(task.wait_seconds for task in tasks), "wait_seconds")
        return self._start(*(task.as_request(is_task=is_plan) for task in tasks))

    @public_method
    @with_parameters_of(StartAttempts)
    def start_attempts(self, given: StartAttempts) -> ManyJobs:
        """Give one task to several agents or models from one base; other arguments as start_job.
        Next: await_jobs, compare_jobs, then merge_job with discard_other_attempts."""
        request = StartRequest(**vars(given), attempts=True)
        return ManyJobs(jobs=[job.public(listed=True) for job in self._start(request)])

    @public_method
    def await_jobs(
        self,
        job_ids: Annotated[
            list[arg.Text] | None,
            Field(description="Default: all here that are unsettled or unseen"),
        ] = None,
        *,
        until: Literal["all", "any"] = "all",
        timeout_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 45,
        with_review: Annotated[
            bool, Field(description="Add each one's files, blockers and diff")
        ] = False,
    ) -> AwaitedReviews:
        """Wait for jobs to settle. If time runs out, call again with pending_ids."""
        wait = Wait(self._context(), job_ids, until, timeout_seconds)
        wait.block(self._watcher)
        return wait.result(with_review=with_review)

    @public_method
    def find_jobs(
        self,
        *,
        cwd: arg.Cwd = None,
        all_repos: bool = False,
        status: Status | None = None,
        review: ReviewState | None = None,
        cursor: arg.Cursor = None,
    ) -> JobPage:
        """List this repository's jobs that run, wait for a decision or ended unseen, those that
        need someone first. status or review searches the history too, newest first."""
        from orchestrator.review.listing import find_jobs

        return find_jobs(self._context(), cwd, all_repos, status, review, cursor)

    @public_method
    def review_job(self, job_id: arg.JobId, *, cursor: arg.Cursor = None) -> Review:
        """Show one job: summary, cost, checks, worktree, files, what blocks a merge, and the
        pending jobs that conflict with it."""
        from orchestrator.review.inspection import review_job

        return review_job(self._context(), job_id, cursor)

    @public_method
    def get_job_diff(
        self,
        job_id: arg.JobId,
        *,
        paths: arg.Paths = None,
        cursor: arg.Cursor = None,
        context: Annotated[
            int, Field(ge=0, le=100_000, description="Lines around each change")
        ] = 3,
    ) -> DiffPage:
        """The job's own changes as a patch, in pages; also while it runs, or as landed."""
        from orchestrator.review.diff import job_diff

        return job_diff(self._context(), job_id, paths, cursor, context)

    @public_method
    def get_job_log(
        self,
        job_id: arg.JobId,
        *,
        cursor: arg.Cursor = None,
        part: Literal["activity", "summary", "prompt"] = "activity",
    ) -> LogPage:
        """Read what the agent did, also while it runs; or its whole summary or prompt."""
        from orchestrator.review.listing import read_log

        return read_log(self._context(), job_id, part, cursor)

    @public_method
    def follow_up_job(
        self,
        job_id: arg.JobId,
        prompt: Annotated[str | None, Field(min_length=1)] = None,
        *,
        update: Annotated[
            bool, Field(description="First bring in what is new in its target and dependencies")
        ] = False,
        feedback: Annotated[
            bool, Field(description="Bring in its pull request's comments, failed checks, commits")
        ] = False,
        timeout_seconds: arg.Timeout | None = None,
        if_running: Annotated[
            Literal["refuse", "steer", "queue"],
            Field(description="steer: tell the running turn now; queue: a new turn after it"),
        ] = "refuse",
        wait_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0,
    ) -> Started:
        """Continue a job's conversation in its worktree: ask for changes, or resolve a
        MERGE_CONFLICT with update, which needs no prompt. Jobs that waited for it start
        again. Returns at once."""
        from orchestrator.runs.inbox import Message
        from orchestrator.starting.follow_up import follow_up

        check_timeout(wait_seconds, "wait_seconds")
        context, text = self._context(to_change=True), prompt or ""
        if feedback:
            from orchestrator.publishing.feedback import take_feedback

            text = take_feedback(context, job_id, text, update=update)
        message = Message(text, timeout_seconds)
        job = follow_up(
            context, job_id, message, update=update, if_running=if_running, has_news=feedback
        )
        return self._once_started(job, wait_seconds)

    @public_method
    def check_job(
        self,
        job_id: arg.JobId,
        *,
        checks: Annotated[
            list[arg.Text] | None, Field(description="Replace those given at the start")
        ] = None,
        prove: Annotated[
            bool, Field(description="Slow: find hunks and new tests that prove nothing")
        ] = False,
    ) -> Checked:
        """Run a settled job's checks again, on a fresh checkout, with no agent turn. If pending,
        they still run: call again."""
        from orchestrator.tasks.check_job import check_job

        return check_job(self._context(to_change=True), job_id, checks, prove)

    @public_method
    def run_in_job(
        self, job_id: arg.JobId, command: arg.Text, *, timeout_seconds: arg.Timeout = 45
    ) -> Ran:
        """Run a shell command in a settled job's worktree, with its environment and confinement.
        What it changes becomes part of the job."""
        from orchestrator.tasks.command import run_in_job

        return run_in_job(self._context(to_change=True), job_id, command, timeout_seconds)

    @public_method
    def compare_jobs(self, job_ids: Annotated[list[arg.Text], Field(min_length=1)]) -> Comparison:
        """Jobs side by side on checks, files, cost and time, those ready to merge first. Read the
        diffs to judge: the smallest is not always the best."""
        from orchestrator.review.compare import compare_jobs

        return compare_jobs(self._context(), job_ids)

    @public_method
    def kill_job(
        self, job_id: arg.JobId, *, signal: Literal["SIGTERM", "SIGINT"] = "SIGTERM"
    ) -> OneJob:
        """Stop a job and all its processes, or call off its merge, checks or command. Its work so
        far stays on its branch."""
        from orchestrator.review.triage import Triage
        from orchestrator.tasks.stop import stop_job

        context = self._context(to_change=True)
        job = stop_job(context, context.job(job_id, to_change=True).id, signal)
        return OneJob(job=Triage(context).job(job.id))

    @public_method
    @with_parameters_of(MergeJob)
    def merge_job(self, given: MergeJob) -> Merged:
        """Land a settled job on its target branch, whole or not at all, and remove its worktree.
        Uncommitted edits stay as they are. If pending, its checks still run: call again."""
        from orchestrator.operations.merge_call import merge_job

        options = dict(vars(given))
        job_id = options.pop("job_id")
        return merge_job(self._context(to_change=True), job_id, MergeRequest(**options))

    @public_method
    def merge_jobs(
        self,
        job_ids: list[arg.Text] | None = None,
        *,
        ready: Annotated[bool, Field(description="Instead: all here that are ready")] = False,
        strategy: Strategy = "squash",
        into: arg.Text | None = None,
        skip_checks: bool = False,
        dry_run: bool = False,
        expected_heads: Annotated[
            dict[arg.Text, arg.Text] | None, Field(description="By job id")
        ] = None,
        accept: Accept = None,
    ) -> Queued:
        """Land several jobs on one run of their checks, each as its own commit. Those that fail are
        named, and the rest land. If pending, call again."""
        from orchestrator.operations.merge_call import merge_batch

        request = MergeRequest(
            strategy=strategy, into=into, skip_checks=skip_checks, dry_run=dry_run, accept=accept
        )
        context = self._context(to_change=True)
        return merge_batch(context, job_ids, ready, request, expected_heads or {})

    @public_method
    @with_parameters_of(PublishJob)
    def publish_job(self, given: PublishJob) -> Published:
        """Push a job's own changes and open a pull request, or update it. Publish a stack from the
        bottom up."""
        from orchestrator.publishing.publish_job import publish_job

        return publish_job(self._context(to_change=True), **vars(given))

    @public_method
    def discard_job(self, job_id: arg.JobId) -> Discarded:
        """Drop a job: stop it, and remove its worktree and branch. Can be undone for 30 days."""
        from orchestrator.operations.discard import discard_job

        return discard_job(self._context(to_change=True), job_id)

    @public_method
    def undo_operation(self, operation_id: arg.Text | None = None) -> Undone:
        """Reverse a merge, batch, discard or prune, by its operation_id. Default: the latest."""
        from orchestrator.operations.undo import undo_operation

        return undo_operation(self._context(to_change=True), operation_id)

    @public_method
    def prune_jobs(
        self,
        *,
        cwd: arg.Cwd = None,
        older_than: Annotated[
            str | None, Field(description="Also discard pending jobs untouched this long: 7d, 12h")
        ] = None,
        caches: bool = False,
        dry_run: bool = False,
    ) -> Pruned:
        """Remove what needs no decision: merged jobs (also by hand), orphans, expired undo data."""
        from orchestrator.operations.prune import prune_jobs

        return prune_jobs(self._context(to_change=True), cwd, older_than, dry_run, caches=caches)

    @public_method
    def list_agents(self) -> AgentList:
        """List the agents that are installed, and whether each can run commands at edit access."""
        from orchestrator.agents.catalog import list_agents

        return list_agents(self._context())


class Service(Orchestrator):
    """The same methods for our own front ends, with what those need beyond the public API."""

    def __init__(self, cwd: str | os.PathLike[str] | None, front_end: FrontEnd) -> None:
        super().__init__(cwd)
        self._front_end = front_end

    @property
    def home(self) -> Home:
        return self._home

    @property
    def directory(self) -> Path:
        return self._directory

    @property
    def store(self) -> Store:
        return self._store

    @property
    def watcher(self) -> Watcher:
        return self._watcher

    def at(self, directory: Path) -> "Service":
        """Return a copy of this service for a caller in another folder."""
        other = Service.__new__(Service)
        other.__dict__ = self.__dict__ | {"_directory": directory}
        return other

    def context(self, *, to_change: bool = False) -> Context:
        return self._context(to_change=to_change)

    def start(self, request: StartRequest) -> list[JobRecord]:
        return self._start(request)

    def start_tasks(self, tasks: list[StartJob], *, is_plan: bool) -> list[JobRecord]:
        return self._start_tasks(tasks, is_plan=is_plan)

    @contextmanager
    def warm(self) -> Iterator[None]:
        """Keep the next task's processes started ahead of need, as a server does."""
        with launcher_for(self._home).warm():
            yield
