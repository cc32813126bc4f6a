"""Giving a job another turn, or a message for the one that runs."""

import time
from contextlib import ExitStack
from typing import Literal

from orchestrator.agents.catalog import known_agent, require_installed
from orchestrator.checkouts.admission import admit_confinement, is_confined
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import limits, states
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.home import JobFiles, write_private
from orchestrator.jobs.models import RunKind
from orchestrator.jobs.own_change import current_work, present_state
from orchestrator.jobs.records import JobRecord, RunRecord, problem
from orchestrator.jobs.workspace import pin
from orchestrator.reports import announce
from orchestrator.runs.inbox import Delivery, Inbox, Message
from orchestrator.tasks import queue
from orchestrator.tasks.dependencies import renewed_base
from orchestrator.tasks.dependents import release_dependents
from orchestrator.tasks.launcher import launcher_for
from orchestrator.tasks.recovery import recover_tasks
from orchestrator.tasks.task import request_stop, task_key
from orchestrator.tasks.to_cluster import sent_to_cluster
from sandbox.git.registry import list_worktrees
from sandbox.git.three_way import merge_branches
from sandbox.system.locks import is_held, locked

_SETTLING_SECONDS = 50  # clients give up on a call after 60
_WAIT = NextStep("Wait for it with {wait}, or stop it with {kill}, then follow up.")


def follow_up(
    context: Context,
    job_id: str,
    message: Message,
    *,
    update: bool,
    if_running: Delivery | Literal["refuse"],
    has_news: bool = False,
) -> JobRecord:
    """Queue a turn. With `update` or `has_news`, such as others' commits, it needs no message."""
    needs_text = not (update or has_news)
    if message.text:
        limits.check_prompt(message.text)
    limits.check_timeout(message.timeout_seconds or 0)
    job = context.job(job_id, to_change=True)
    if needs_text and not message.text and _was_started_again(job):
        return job
    # Read before the job's own lock is taken, so that no two are held at once.
    below = context.store.all_below(job) if update and job.has_begun else []
    dependencies = [present_state(context, each) for each in below]
    deadline = time.monotonic() + _SETTLING_SECONDS
    while True:
        with locked(context.home.job_lock(job.id)):
            job = context.store.get(job.id)
            if job.settled:
                if needs_text and job.has_begun and not message.text:
                    cause = f"prompt is missing, and job {job.label} has already had its turn."
                    step = "Give one, or use {update}."
                    raise SidebranchError("INVALID_ARGUMENT", cause, NextStep(step))
                job = _queue_again(context, job, message, update, dependencies)
                break
            if if_running == "refuse" or not message.text or time.monotonic() > deadline:
                step = "Wait for it with {wait}, stop it with {kill}, or send this with {steer}."
                cause = f"Job {job.label} is {job.status}."
                raise SidebranchError("JOB_RUNNING", cause, NextStep(step))
            if _post(context, job, message, if_running, update):
                return job
        time.sleep(0.02)
        recover_tasks(context)
    if job.auto_merge:
        request_stop(context, job.id, "land")
    release_dependents(context, job.id)
    return job


def send_back(context: Context, job: JobRecord, request: str, code: str) -> None:
    """Update a job that could not land, and give its agent a turn, as one of its fix attempts."""
    has_changed = any(each.code == "DEPENDENCY_CHANGED" for each in job.warnings)
    below = context.store.all_below(job) if has_changed else []
    dependencies = [present_state(context, each) for each in below]
    if job.run.agent == "shell":  # it can only run its command again
        request = context.home.job_files(job.id).prompt(len(job.runs) - 1).read_bytes().decode()
    message = Message("" if code == "DEPENDENCY_CHANGED" else request)
    with locked(context.home.job_lock(job.id)):
        stored = context.store.get(job.id)
        if stored.lands_itself and len(stored.runs) == len(job.runs):
            _queue_again(context, stored, message, True, dependencies, "fix")


def _was_started_again(job: JobRecord) -> bool:
    """Return whether a dependency held the job back, and it has since been let go."""
    before = job.runs[: job.last_requested_run][-1:]
    was_held = any(run.error and run.error.code == "DEPENDENCY_FAILED" for run in before)
    return was_held and (not job.settled or job.has_begun)


def _queue_again(
    context: Context,
    job: JobRecord,
    message: Message,
    update: bool,
    dependencies: list[JobRecord],
    kind: RunKind = "follow_up",
) -> JobRecord:
    with ExitStack() as handover:
        check_can_continue(context, job, update)
        files, only_updates = context.home.job_files(job.id), job.has_begun and not message.text
        prompt = message.text or _default_prompt(files, job)
        # Started first, so that it loads while the worktree is read.
        is_local = job.runner == "local"
        launcher = launcher_for(context.home)
        supervisor = handover.enter_context(launcher.supervisor()) if is_local else None
        work = current_work(context, job)
        job = work.job
        pin(job, *filter(None, [work.found.tip]))
        update_to = renewed_base(job, dependencies)
        job.runs.append(
            RunRecord(
                kind=kind,
                agent=job.run.agent,
                model=job.run.model,
                chosen_model=job.run.chosen_model,
                review_before=job.review,
                timeout_seconds=message.timeout_seconds or job.run.timeout_seconds,
                update=update,
                update_to=update_to,
                only_updates=only_updates and not Inbox(files).waiting(job),
                leaves_base=bool(update_to) or (update and _must_leave_base(context, job)),
            )
        )
        if job.lineage.base == job.lineage.head:  # its counts told what had landed
            count_changes(job)
        if update_to:
            pin(job, update_to)
        if update:
            job.forget("DEPENDENCY_CHANGED")
        states.queue_again(job)
        context.home.folder("data", job.id)
        _write_prompt(files, job, prompt)
        if supervisor:
            handover.enter_context(supervisor.taking_job(job, context.settings.max_running))
        else:
            handover.enter_context(sent_to_cluster(context, job))
        with context.store.transaction() as database:
            limits.check_room(context.store, 1)
            job.outside_reviews = context.store.get(job.id).outside_reviews  # they take no lock
            context.store.save(job)
            queue.join(database, job.id, [] if job.has_begun else job.after, is_local)
            if kind == "fix":
                queue.line_up(database, job.id, task_key([job.common_dir, job.target]))
            _warn_dependents(context, job)
        if kind == "follow_up":
            announce(context, job)
    return job


def _default_prompt(files: JobFiles, job: JobRecord) -> str:
    if not job.has_begun:
        return files.prompt(len(job.runs) - 1).read_bytes().decode()
    return "true" if job.run.agent == "shell" else "Resolve the conflicts"


def _write_prompt(files: JobFiles, job: JobRecord, prompt: str) -> None:
    """Store the prompt, after any messages that a kill or a crash kept from the agent."""
    inbox = Inbox(files)
    waiting = inbox.waiting(job)
    texts = [*(inbox.read(name).text for name in waiting), prompt]
    write_private(files.prompt(len(job.runs) - 1), "\n\n".join(texts))
    job.messages_taken = [*job.messages_taken, *waiting]
    job.forget("MESSAGE_WAITING")
    inbox.open()


def _must_leave_base(context: Context, job: JobRecord) -> bool:
    """Return whether the base has commits that the target will never get, as after an amend.

    An update keeps such a base if it can, since a job may build on another job or branch.
    """
    repository, (base, head) = job.repository, (job.lineage.base, job.lineage.head)
    tip = repository.resolve(f"refs/heads/{job.target}")
    awaited = (
        context.store.get(each).review not in ("merged", "applied", "empty")
        for each in job.builds_on
    )
    if (
        not tip
        or job.lineage.holds_uncommitted
        or any(awaited)
        or repository.is_ancestor(base, tip)
    ):
        return False
    is_dropped = not (job.builds_on or job.last_operation_id or repository.is_on_users_ref(base))
    return is_dropped or bool(merge_branches(repository, base, tip, head).conflicts)


def check_can_continue(context: Context, job: JobRecord, update: bool) -> None:
    job.require_commits()
    if is_held(context.home.job_files(job.id).command_lock):
        raise limits.command_runs(job)
    repository = job.repository
    if update and job.reviews:
        cause = f"update: job {job.label} reviews another job as it was at the start."
        step = NextStep("Leave update out, or ask for a new review with {reviews}.")
        raise SidebranchError("INVALID_ARGUMENT", cause, step)
    if update and not (job.target and repository.resolve(f"refs/heads/{job.target}")):
        message = f"update: job {job.label} has no target branch to bring in. Leave update out."
        raise SidebranchError("INVALID_ARGUMENT", message)
    for entry in list_worktrees(repository):
        if entry.branch == job.branch and entry.path != job.worktree:
            message = f"{job.branch} is checked out in {entry.path}. Switch that to another branch."
            raise SidebranchError("LOCAL_CHANGES", message, paths=[])

    agent = known_agent(context.settings, job.run.agent)
    limits.check_access(context, job.access, runs_callers_commands=agent.name == "shell")
    if job.runner == "local":
        require_installed(agent)
        admit_confinement(context.settings, job)
        is_required = context.settings.confinement == "required"
        if is_required and is_confined(context.settings) and not job.confined:
            message = f"Job {job.label} ran unconfined. Start a new one with base={job.branch}."
            raise SidebranchError("CONFINEMENT_UNAVAILABLE", message)
    if agent.name != "shell":
        limits.check_daily_budget(context)
    if job.is_out_of_money:
        raise SidebranchError(
            "BUDGET_EXCEEDED",
            f"Job {job.label} has spent its max_cost_usd of {job.max_cost_usd:g}."
            f" To go on, start a new job with base={job.lineage.head}.",
        )


def _warn_dependents(context: Context, job: JobRecord) -> None:
    for other in context.store.find(common_dir=job.common_dir, only_open=True):
        is_above = job.id in other.after or job.id in context.store.all_below(other)
        if is_above and other.has_begun:
            message = f"Job {job.label} got a follow-up after this one had started from its result."
            step = NextStep("Bring that in with {update}.")
            other.warn(problem("DEPENDENCY_CHANGED", message, step))
            context.store.save(other)


def _post(
    context: Context, job: JobRecord, message: Message, delivery: Delivery, update: bool
) -> bool:
    """Send a running job a message, or return False if it is about to settle. Hold its lock."""
    inbox = Inbox(context.home.job_files(job.id))
    if job.runner == "cluster":
        cause = f'if_running="{delivery}" does not work on the cluster, where job {job.label} runs.'
        raise SidebranchError("INVALID_ARGUMENT", cause, _WAIT)
    if update:
        cause = f"update needs a settled job, and job {job.label} is {job.status}."
        raise SidebranchError("JOB_RUNNING", cause, _WAIT)
    agents = [job.run.agent, *(each.partition(":")[0] for each in job.fallback)]
    limits.check_access(context, job.access, runs_callers_commands="shell" in agents)
    if len(inbox.waiting(job)) >= limits.MOST_LISTED:
        cause = f"The limit is {limits.MOST_LISTED} messages that wait for one job."
        raise SidebranchError("LIMIT_EXCEEDED", cause, _WAIT)
    if job.stop_signal or not inbox.post(message, delivery):
        return False
    queue.ring(context.home, job.id)
    return True
