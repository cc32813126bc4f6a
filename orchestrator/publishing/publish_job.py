"""Pushing a job's own changes, and opening a pull request for them."""

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Job, Model, Problem
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import JobRecord, now, problem
from orchestrator.jobs.workspace import pin_prefix
from orchestrator.operations.merge.commit import default_message
from orchestrator.publishing.commits import publishable
from orchestrator.publishing.pull_request import NotOpened, PullRequest, describe
from orchestrator.publishing.remote import Remote, choose_remote
from sandbox.git.repository import HIDDEN_BRANCHES
from sandbox.system.locks import locked


class Published(Model):
    """`url` is the request's, or else the page on which to open one."""

    job: Job
    remote: str
    branch: str
    commit: str
    url: str | None
    warnings: list[Problem]


def publish_job(
    context: Context, job_id: str, *, remote: str | None, draft: bool, title: str | None
) -> Published:
    job_id = context.job(job_id, to_change=True).id
    with locked(context.home.job_lock(job_id)):
        job = _ready_to_publish(context, context.store.get(job_id))
        repository, branch = job.repository, job.branch.removeprefix(HIDDEN_BRANCHES)
        destination = choose_remote(repository, remote, job.target)
        base_branch = job.target and destination.name_for(job.target)
        remote_tip = destination.tip(base_branch) if base_branch else None
        local_tip = repository.resolve(f"refs/heads/{job.target}") if job.target else None
        pushed = publishable(job, [tip for tip in (local_tip, remote_tip) if tip])
        if len(set(repository.trees(pushed.base, pushed.head))) == 1:
            raise _nothing_to_publish(job)
        warnings = [*_unpushed(job, destination, pushed.base, remote_tip), *_unfinished(job)]
        request = PullRequest(
            forge=destination.forge,
            branch=branch,
            base=base_branch,
            title=title or default_message(context, job).partition("\n")[0],
            body=describe(job),
            draft=draft,
        )

        last_push = f"{pin_prefix(job.id)}published/{destination.name}"
        destination.push(pushed.head, branch, replacing=repository.resolve(last_push))
        repository.set_refs({last_push: pushed.head})
        with context.store.edit(job.id) as job:
            states.set_review(job, "published")
            job.touched_at = now()

        try:
            if job.pr_url is None and (url := request.open(repository.root)):
                with context.store.edit(job.id) as job:
                    job.pr_url = url
        except NotOpened as fault:
            warnings.append(problem("REQUEST_NOT_OPENED", f"No pull request was opened. {fault}"))
    return Published(
        job=job.public(),
        remote=destination.name,
        branch=branch,
        commit=pushed.head,
        url=job.pr_url or request.form_url,
        warnings=warnings,
    )


def _ready_to_publish(context: Context, job: JobRecord) -> JobRecord:
    job.require_settled()
    job = current_work(context, job).job
    if job.review not in ("pending", "published") or not job.files_changed:
        raise _nothing_to_publish(job)
    for other in map(context.store.get, job.builds_on):
        if other.review not in ("merged", "applied", "empty"):
            message = f"Job {job.id} builds on job {other.id}. Merge that first, then publish."
            raise SidebranchError("DEPENDENCY_UNMERGED", message, job_ids=[other.id])
    return job


def _nothing_to_publish(job: JobRecord) -> SidebranchError:
    message = f"Job {job.id} is {job.review}, with no changes to publish."
    return SidebranchError("NOTHING_TO_MERGE", message, NextStep("{list} shows others."))


def _unpushed(job: JobRecord, remote: Remote, base: str, remote_tip: str | None) -> list[Problem]:
    known = remote_tip or f"--remotes={remote.name}"
    number = int(job.repository.git.text("rev-list", "--count", base, "--not", known, "--"))
    if not number:
        return []
    commits = "1 commit" if number == 1 else f"{number} commits"
    message = (
        f"The branch also holds {commits} of yours that {remote.name} lacked, below the job's."
        f" Push {job.target or 'them'} to keep that out of the pull request."
    )
    return [problem("UNPUSHED_COMMITS", message)]


def _unfinished(job: JobRecord) -> list[Problem]:
    warnings: list[Problem] = []
    if job.status != "completed":
        warnings.append(problem("JOB_INCOMPLETE", f"The job's status is {job.status}."))
    if job.checks_passed is False:
        warnings.append(problem("CHECKS_FAILED", "The job's checks failed."))
    return warnings
