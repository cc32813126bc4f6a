"""Starting jobs, all of them or none."""

import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta

from orchestrator.checkouts.admission import admit_confinement
from orchestrator.errors import SidebranchError, readable
from orchestrator.jobs import limits
from orchestrator.jobs.commands import set_commands
from orchestrator.jobs.commit_message import private_files_in
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import JobFiles, write_private
from orchestrator.jobs.models import ReviewState
from orchestrator.jobs.records import OUTPUT_BYTES, JobRecord, RunRecord, now, problem
from orchestrator.jobs.requests import StartRequest
from orchestrator.jobs.store import dependencies_first
from orchestrator.jobs.workspace import drop_traces, jobs_folder, pin, slug
from orchestrator.reports import announce
from orchestrator.runs.handouts import attachments_folder
from orchestrator.runs.inbox import Inbox
from orchestrator.starting.admit import (
    AdmittedRequest,
    admit,
    check_auto_merge,
    fix_attempts,
    ignored_arguments,
)
from orchestrator.starting.plan import naming_task
from orchestrator.starting.starting_point import StartingPoint, StartingPoints
from orchestrator.tasks import queue
from orchestrator.tasks.launcher import Supervisor, launcher_for
from orchestrator.tasks.to_cluster import sent_to_cluster
from sandbox.git.secrets import without_secrets

_After = Mapping[str, ReviewState | None]  # by job id


def start_jobs(context: Context, *requests: StartRequest) -> list[JobRecord]:
    """Start the jobs of one request, or of all the tasks of a plan."""
    limits.check_room(context.store, sum(len(each.agents) for each in requests))
    admitted = []
    for request in requests:
        with naming_task(request.name if request.is_task else None):
            admitted.append(admit(context, request))
    ids = _new_ids(context, admitted)
    tasks = {
        str(each.request.name): (job_id, each)
        for each, (job_id, *_) in zip(admitted, ids, strict=True)
        if each.request.is_task
    }
    jobs: list[tuple[JobRecord, AdmittedRequest]] = []
    with ExitStack() as stack:
        # Started first, so that they load while the checkout is captured.
        local = (
            agent for each in admitted if each.request.runner == "local" for agent in each.agents
        )
        supervisors = [stack.enter_context(launcher_for(context.home).supervisor()) for _ in local]
        points = StartingPoints(context)
        for each, job_ids in zip(admitted, ids, strict=True):
            with naming_task(each.request.name if each.request.is_task else None):
                after = _dependencies(context, each, tasks)
                given = each.subject.starting_point if each.subject else None
                point = points.find(each.checkout, each.request, given)
                group = secrets.token_hex(4) if each.request.attempts else None
                for index, job_id in enumerate(job_ids):
                    job = _new_record(context, each, point, after, job_id, index)
                    job.attempt_group = group
                    jobs.append((job, each))
        # Jobs land in the order of their age, so none may be older than one that it waits for.
        by_id, began = {job.id: (job, each) for job, each in jobs}, now()
        order = dependencies_first({job.id: job for job, _ in jobs})
        for number, (job, _) in enumerate(stored := [by_id[job_id] for job_id in order]):
            job.created_at = began + timedelta(microseconds=number)
            job.plan = order[0] if len(tasks) > 1 else None
        _launch(context, stored, supervisors)
    return [job for job, _ in jobs]


def _new_record(
    context: Context,
    admitted: AdmittedRequest,
    point: StartingPoint,
    after: _After,
    job_id: str,
    index: int,
) -> JobRecord:
    request, checkout, subject = admitted.request, admitted.checkout, admitted.subject
    (agent, model), name = admitted.agents[index], _name(admitted, job_id, index)
    label = f"{slug(name, 60) or 'job'}-{job_id}"
    waits = request.wait_for_limit
    run = RunRecord(
        kind="first",
        agent=agent.name,
        model=model,
        chosen_model=model,
        timeout_seconds=request.timeout_seconds,
    )
    job = JobRecord(
        id=job_id,
        name=name,
        is_named=bool((request.name or "").strip()),
        prompt=request.prompt[:200].encode(errors="replace").decode(),
        origin=request.origin,
        created_at=now(),
        touched_at=now(),
        common_dir=checkout.repository.common_dir,
        source=checkout.root,
        subfolder=checkout.subfolder,
        scratch=subject.job.scratch if subject else request.scratch,
        target=point.target,
        makes_target=point.makes_target,
        branch=point.branch_prefix + label,
        worktree=jobs_folder(context.worktree_root, checkout.repository) / label,
        worktree_root=context.worktree_root,
        access=request.access,
        confined=admitted.confined,
        runner=request.runner,
        reasoning_effort=request.reasoning_effort,
        given_setup=request.setup,
        scope=list(request.scope or ()),
        fix_attempts=fix_attempts(request, agent),
        auto_merge=request.auto_merge and request.access != "read",
        wait_for_limit=request.auto_merge if waits is None else waits,
        fallback=list(request.fallback or ()),
        max_cost_usd=request.max_cost_usd,
        output_limit=limits.positive_variable("MCP_MAX_OUTPUT_BYTES")
        or request.plain_output_limit
        or OUTPUT_BYTES,
        count_plain_output=request.plain_output_limit is not None,
        takes_slash_commands=request.takes_slash_commands,
        answer_schema=request.answer_schema,
        reviews=subject.reviewed if subject else None,
        reviewer=request.reviewer,
        after=list(after),
        builds_on=[each for each, review in after.items() if review not in ("merged", "applied")],
        runs=[run],
        lineage=point.lineage,
        capture=point.capture,
        warnings=[*admitted.warnings, *point.warnings],
    )
    set_commands(job, admitted.commands, request.checks or [])
    check_auto_merge(job)
    if job.runner == "local":
        admit_confinement(context.settings, job)
    if ignored := "; ".join(ignored_arguments(request, job, agent, admitted.agents)):
        job.warn(problem("ARGUMENT_IGNORED", f"Not used: {ignored}."))
    return job


def _write_job_files(files: JobFiles, admitted: AdmittedRequest) -> None:
    write_private(files.prompt(0), admitted.request.prompt)
    for name, path in admitted.attachments.items():  # copies, so later changes do not reach it
        attachments_folder(files).mkdir(0o700, parents=True, exist_ok=True)
        shutil.copyfile(path, attachments_folder(files) / name)
    Inbox(files).open()
    if admitted.subject:
        write_private(files.review_material, admitted.subject.material)


def _launch(
    context: Context, new: list[tuple[JobRecord, AdmittedRequest]], supervisors: list[Supervisor]
) -> None:
    """Store the jobs and hand them over, all of them or none."""
    jobs = [job for job, _ in new]
    local = [job for job in jobs if job.runner == "local"]
    with ExitStack() as handovers:
        try:
            for job, supervisor in zip(local, supervisors, strict=True):
                handovers.enter_context(supervisor.taking_job(job, context.settings.max_running))
            for job, admitted in new:
                context.home.folder("data", job.id)
                _write_job_files(context.home.job_files(job.id), admitted)
                pin(job)
                if job.runner == "cluster":
                    handovers.enter_context(sent_to_cluster(context, job))
            with context.store.transaction() as database:
                limits.check_room(context.store, len(jobs))
                for job in jobs:
                    context.store.save(job)
                    queue.join(database, job.id, job.after, job.runner == "local")
        except Exception:
            for job in jobs:
                drop_traces(context.home, job.repository, job.id)
            raise
        for job in jobs:
            announce(context, job)


def _dependencies(
    context: Context, admitted: AdmittedRequest, tasks: Mapping[str, tuple[str, AdmittedRequest]]
) -> _After:
    """Return the jobs that `after` names. A task's name goes ahead of an earlier job's."""
    after: dict[str, ReviewState | None] = {}
    for name in admitted.request.after or ():
        if name in tasks:
            (job_id, task), review = tasks[name], None
            repository = task.checkout.repository
        else:
            job = context.job(name, to_change=True)
            job_id, review, repository = job.id, job.review, job.repository
        if repository != admitted.checkout.repository:
            message = f"after: {name} is in {repository.root}. Name jobs of this repository."
            raise SidebranchError("INVALID_ARGUMENT", message)
        after[job_id] = review
    return after


def _new_ids(context: Context, admitted: Sequence[AdmittedRequest]) -> list[list[str]]:
    ids: set[str] = set()
    while len(ids) < sum(len(each.agents) for each in admitted):
        if not context.store.has(job_id := secrets.token_hex(4)):
            ids.add(job_id)
    return [[ids.pop() for _ in each.agents] for each in admitted]


def _name(admitted: AdmittedRequest, job_id: str, index: int) -> str:
    request, checkout = admitted.request, admitted.checkout
    if request.exact_name:
        return request.exact_name.replace("{id}", job_id)
    if not (name := readable(" ".join((request.name or "").split()))):
        private = private_files_in(checkout.root, checkout.repository)  # it names a pushed branch
        name = slug(without_secrets(request.prompt[:1000], private), 32) or "job"
    return f"{name}-{index + 1}" if request.attempts else name
