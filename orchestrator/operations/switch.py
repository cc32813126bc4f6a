"""Switching the user's checkout to a job's branch. Its worktree stays, with a detached HEAD."""

from contextlib import suppress

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import OneJob
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import JobRecord, now
from orchestrator.jobs.workspace import Workspace, pin, tip_of
from orchestrator.review.triage import Triage
from sandbox.git.client import GitError
from sandbox.git.registry import list_worktrees
from sandbox.git.repository import Checkout, find_checkout
from sandbox.landing.destination import unfinished_activity
from sandbox.system.locks import locked
from sandbox.worktree.create import restore_index


def checkout_job(context: Context, job_id: str) -> OneJob:
    job_id = context.job(job_id, to_change=True).id
    with locked(context.home.job_lock(job_id)):
        job = context.store.get(job_id)
        job.require_settled()
        work = current_work(context, job)
        job, gathered, head = work.job, work.found.gathered, tip_of(work.job)
        if not job.has_branch:
            message = f"Job {job.label} has no branch any more."
            raise SidebranchError(
                "INVALID_ARGUMENT", message, NextStep("{undo} may bring it back.")
            )
        if job.ref == job.branch:
            message = f"In a jj repository a job has no git branch. Run `jj new {head}`."
            raise SidebranchError("INVALID_ARGUMENT", message)
        checkout = _users_checkout(context, job)
        if checkout.branch == job.branch:
            return OneJob(job=Triage(context).job(job.id))
        _refuse_if_busy(job, checkout)

        pin(job, *filter(None, (work.found.tip, gathered.index_tree if gathered else None)))
        workspace, ref = Workspace.of(context.home, job), job.ref
        held = gathered.head if gathered and gathered.branch == job.branch else None
        if held:
            workspace.worktree.git.run("update-ref", "--no-deref", "HEAD", held)
        # The branch takes in what people left uncommitted, and moves only if the switch works.
        options = ("--no-overwrite-ignore", "--ignore-other-worktrees", "--no-track")
        try:
            checkout.git.run("switch", *options, "-C", job.branch, head)
        except GitError as error:
            if held:
                workspace.worktree.git.run("symbolic-ref", "HEAD", ref)
            paths = [line[1:] for line in error.reason.splitlines() if line.startswith("\t")]
            message = f"{checkout.root} can't switch to {job.branch}. {error.reason}"
            raise SidebranchError("LOCAL_CHANGES", message, paths=paths) from None
        if gathered and held != head and (held or gathered.branch is None):
            with suppress(GitError):  # a person has committed there since
                workspace.worktree.git.run(
                    "update-ref", "--no-deref", "HEAD", head, str(gathered.head)
                )
                restore_index(workspace.worktree, head)
        with context.store.edit(job.id) as job:
            job.seen_tip, job.touched_at = None, now()
    return OneJob(job=Triage(context).job(job.id))


def _users_checkout(context: Context, job: JobRecord) -> Checkout:
    """Return the checkout that the caller is in, or else the one that the job came from."""
    for folder in filter(None, (context.directory, job.source)):
        found = find_checkout(folder)
        is_here = found and found.repository == job.repository
        if found and is_here and found.root and job.worktree_root not in found.root.parents:
            return found
    message = (
        f"Run this in a checkout of {job.repository.root} that is your own, or name it with -C."
    )
    raise SidebranchError("NOT_A_REPOSITORY", message)


def _refuse_if_busy(job: JobRecord, checkout: Checkout) -> None:
    if activity := unfinished_activity(checkout.git_dir):
        message = f"{checkout.root} is in the middle of a {activity}. Finish or abort that first."
        raise SidebranchError("LOCAL_CHANGES", message, paths=[])
    for entry in list_worktrees(job.repository):
        if entry.branch == job.branch and entry.path != job.worktree:
            message = f"{job.branch} is checked out in {entry.path}. Switch that away from it."
            raise SidebranchError("LOCAL_CHANGES", message, paths=[])
