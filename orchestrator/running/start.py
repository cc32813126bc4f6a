"""Starting jobs. All that can be refused is refused before anything is written."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from orchestrator.agents import Agent
from orchestrator.agents.catalog import choose_agent, require_installed, require_read_guard
from orchestrator.errors import SidebranchError, readable
from orchestrator.execution.confinement.admission import admit_confinement, is_confined
from orchestrator.execution.talk.inbox import Inbox
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import JobFiles, write_private
from orchestrator.jobs.records import (
    OUTPUT_BYTES,
    AdvisedProblem,
    JobRecord,
    RunRecord,
    now,
    problem,
)
from orchestrator.jobs.requests import StartRequest
from orchestrator.jobs.trust import CONFIG_NAME, RepositoryCommands, is_trusted, read_commands
from orchestrator.jobs.verdict import hold_to
from orchestrator.jobs.workspace import drop_traces, jobs_folder, pin, slug
from orchestrator.reports import announce
from orchestrator.running import limits, queue
from orchestrator.running.inputs.attachments import copy_attachments, find_attachments
from orchestrator.running.inputs.review_jobs import find_subject, material_file
from orchestrator.running.launcher import Launcher, Supervisor
from orchestrator.running.starting_point import branch_prefix, find_starting_point, scratch_checkout
from orchestrator.running.to_cluster import sent_to_cluster
from sandbox.git.repository import Checkout
from sandbox.git.secrets import without_secrets

_NAME_CHARS = 100


def start_jobs(context: Context, launcher: Launcher, request: StartRequest) -> list[JobRecord]:
    if subject := find_subject(context, request):
        request = subject.applied_to(request)
    _check_request(context, request)
    attachments = find_attachments(context, request)
    confined = is_confined(context.settings)
    agents = [_admit_agent(context, request, choice, confined) for choice in request.agents]
    for choice in request.fallback or ():
        _admit_agent(context, request, choice, confined)
    if request.reviewer is not None:
        _admit_reviewer(context, request, confined)
    checkout = subject.checkout if subject else _checkout(context, request)
    commands, warnings = _repository_commands(context, request, checkout)
    after = _dependencies(context, request, checkout)

    with ExitStack() as stack:
        # Started first, so that it loads while the checkout is captured.
        local = agents if request.runner == "local" else []
        supervisors = [stack.enter_context(launcher.supervisor()) for _ in local]
        point = subject.starting_point if subject else find_starting_point(checkout, request)
        prefix = branch_prefix(checkout.repository, context.settings.branch_prefix)
        is_own = point.target in (None, checkout.branch) and checkout.head
        makes_target = not (is_own or checkout.repository.resolve(f"refs/heads/{point.target}"))
        group = secrets.token_hex(4) if request.attempts else None
        jobs = []
        for index, (agent, model) in enumerate(agents):
            job_id = _new_id(context)
            name = _name(request, job_id, index)
            label = f"{slug(name, 60) or 'job'}-{job_id}"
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
                prompt=request.prompt[:200].encode(errors="replace").decode(),
                origin=request.origin,
                created_at=now(),
                touched_at=now(),
                common_dir=checkout.repository.common_dir,
                source=checkout.root,
                subfolder=checkout.subfolder,
                scratch=subject.job.scratch if subject else request.scratch,
                target=point.target,
                makes_target=makes_target,
                branch=prefix + label,
                worktree=jobs_folder(context.worktree_root, checkout.repository) / label,
                worktree_root=context.worktree_root,
                access=request.access,
                confined=confined,
                runner=request.runner,
                reasoning_effort=request.reasoning_effort,
                fix_attempts=request.fix_attempts,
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
                attempt_group=group,
                after=[each.id for each in after],
                builds_on=[each.id for each in after if each.review not in ("merged", "applied")],
                runs=[run],
                lineage=point.lineage,
                capture=point.capture,
                warnings=[*warnings, *point.warnings],
            )
            hold_to(job, commands, request.checks or [])
            if job.runner == "local":
                admit_confinement(context.settings, job)
            if ignored := "; ".join(_ignored_arguments(request, job, agent, agents)):
                job.warn(problem("ARGUMENT_IGNORED", f"Not used: {ignored}."))
            jobs.append(job)

        def furnish(files: JobFiles) -> None:
            write_private(files.prompt(0), request.prompt)
            copy_attachments(files, attachments)
            Inbox(files).open()
            if subject:
                write_private(material_file(files), subject.material)

        _launch(context, jobs, supervisors, furnish)
    return jobs


def _checkout(context: Context, request: StartRequest) -> Checkout:
    return scratch_checkout(context.home) if request.scratch else context.checkout(request.cwd)


def _launch(
    context: Context,
    jobs: list[JobRecord],
    supervisors: list[Supervisor],
    furnish: Callable[[JobFiles], None],
) -> None:
    """Store the jobs and hand them over, all of them or none."""
    with ExitStack() as handovers:
        try:
            for job, supervisor in zip(jobs, supervisors, strict=False):
                handovers.enter_context(supervisor.taking(job, context.settings.max_running))
                job.supervisor_pid = supervisor.pid
            for job in jobs:
                context.home.folder("data", job.id)
                furnish(context.home.job_files(job.id))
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


def _check_request(context: Context, request: StartRequest) -> None:
    limits.check_prompt(request.prompt)
    limits.check_timeout(request.timeout_seconds)
    limits.check_room(context.store, len(request.agents))
    limits.check_access(context, request.access, runs_callers_commands=bool(request.checks))
    if request.scratch and request.runner == "cluster":
        message = "A scratch job has no remote to travel through. Run it locally."
        raise SidebranchError("INVALID_ARGUMENT", message)
    for name in ("after", "fallback"):
        if len(getattr(request, name) or ()) > limits.MOST_LISTED:
            message = f"{name} is over the limit of {limits.MOST_LISTED} entries. Give fewer."
            raise SidebranchError("LIMIT_EXCEEDED", message)
    if len(request.name or "") > _NAME_CHARS:
        message = f"name is over the limit of {_NAME_CHARS} characters. Give a shorter one."
        raise SidebranchError("LIMIT_EXCEEDED", message)
    limits.check_commands(request.checks or ())
    if request.answer_schema is not None and request.reviews is None:
        limits.check_answer_schema(request.answer_schema)


def _admit_agent(
    context: Context, request: StartRequest, choice: str | None, confined: bool
) -> tuple[Agent, str | None]:
    agent, model = choose_agent(context.settings, choice)
    if agent.name == "shell":
        limits.check_access(context, request.access, runs_callers_commands=True)
    else:
        limits.check_daily_budget(context)
    if request.runner == "local":
        require_installed(agent)
        require_read_guard(agent, request.access, confined)
    # What the call says wins over the default agent's model.
    return agent, (model or request.model) if choice else (request.model or model)


def _admit_reviewer(context: Context, request: StartRequest, confined: bool) -> None:
    agent, _ = _admit_agent(context, replace(request, access="read"), request.reviewer, confined)
    if agent.name == "shell":
        message = (
            "reviewer: shell has no script to run. Name an agent, or give the script in checks."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)


def _ignored_arguments(
    request: StartRequest, job: JobRecord, agent: Agent, agents: list[tuple[Agent, str | None]]
) -> Iterator[str]:
    if request.model and all(model != request.model for _, model in agents):
        yield f"model, since the agent was given with its own, {job.run.model}"
    given = {
        "model": job.run.model,
        "reasoning_effort": job.reasoning_effort,
        "max_cost_usd": None if job.reviewer else job.max_cost_usd,
    }
    if unknown := [name for name, value in given.items() if value and name in agent.ignores]:
        yield f"{' and '.join(unknown)}, which {agent.name} does not take"
    if job.fix_attempts and not (job.check_commands or job.reviewer):
        yield "fix_attempts, since the job has no checks"
    if job.reviewer and job.access == "read":
        yield "reviewer, since a read job changes nothing"
    if request.scratch and request.cwd and request.origin.tool == "start_job":
        yield "cwd, since a scratch job has no repository"


def _repository_commands(
    context: Context, request: StartRequest, checkout: Checkout
) -> tuple[RepositoryCommands, list[AdvisedProblem]]:
    commands = read_commands(checkout)
    if is_trusted(context.store, checkout.repository, commands):
        return commands, []
    fault = f"The commands in {checkout.root}/{CONFIG_NAME} are new or changed"
    step = "A person must read them: run `sidebranch trust` there."
    if request.skip_untrusted or request.access == "read":
        return RepositoryCommands(), [
            problem("CONFIG_NOT_TRUSTED", f"{fault}, so none ran. {step}")
        ]
    raise SidebranchError("CONFIG_NOT_TRUSTED", f"{fault}. {step}")


def _dependencies(context: Context, request: StartRequest, checkout: Checkout) -> list[JobRecord]:
    jobs = {
        job.id: job for job in (context.job(each, to_change=True) for each in request.after or ())
    }
    for job in jobs.values():
        if job.common_dir != checkout.repository.common_dir:
            message = (
                f"after: job {job.id} is in {job.repository.root}. Name jobs of this repository."
            )
            raise SidebranchError("INVALID_ARGUMENT", message)
    return list(jobs.values())


def _new_id(context: Context) -> str:
    while context.store.has(job_id := secrets.token_hex(4)):
        pass
    return job_id


def _name(request: StartRequest, job_id: str, index: int) -> str:
    if request.exact_name:
        return request.exact_name.replace("{id}", job_id)
    name = (
        readable(" ".join((request.name or "").split()))
        or slug(without_secrets(request.prompt[:1000]), 32)
        or "job"
    )
    return f"{name}-{index + 1}" if request.attempts else name
