"""The branch that a job lands on, as it is now."""

from dataclasses import dataclass, replace

from orchestrator.errors import NextStep, SidebranchError, readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.wording import name_some
from sandbox.git.registry import list_worktrees
from sandbox.git.repository import Checkout, Repository, find_checkout
from sandbox.landing.destination import Obstacle, find_destination, obstacle_in

DETACHED = "HEAD"  # the target of a job that was started on no branch: its checkout as it is
_NAMED_PATHS = 50


@dataclass(frozen=True)
class Target:
    """A branch to land on. `tip` is None if it is yet to be made; `start` is what to build on.

    `tree` has the changes of the `stacked` jobs, which are to land first; `present_tree` has not.
    """

    branch: str
    tip: str | None
    start: str | None
    tree: str
    checkout: Checkout | None
    obstacle: Obstacle | None
    stacked: tuple[JobRecord, ...] = ()
    unstacked_tree: str | None = None

    @property
    def present_tree(self) -> str:
        return self.unstacked_tree or self.tree

    @property
    def name(self) -> str:
        below = name_some(job.label for job in self.stacked)
        return f"{self.branch} with {below}" if below else self.branch

    def with_job(self, job: JobRecord, tree: str) -> "Target":
        stacked = (*self.stacked, job)
        return replace(self, tree=tree, stacked=stacked, unstacked_tree=self.present_tree)


def refusal(
    code: str, cause: str, paths: list[str], step: NextStep | None = None
) -> SidebranchError:
    named = [readable(path) for path in paths[:_NAMED_PATHS]]
    return SidebranchError(code, cause, step, paths=named)


def local_changes(obstacle: Obstacle) -> SidebranchError:
    return refusal("LOCAL_CHANGES", str(obstacle), obstacle.paths)


def read_branch(repository: Repository, branch: str) -> tuple[str, str | None, str | None]:
    """Return a branch's real name, which differs for a symbolic one, its commit and its tree."""
    ref = f"refs/heads/{branch}"
    fields = "%(refname) %(symref) %(objectname) %(tree)"
    for line in repository.git.text("for-each-ref", f"--format={fields}", ref).split("\n"):
        if line.startswith(f"{ref} "):
            _, real, commit, tree = line.split(" ")
            return (real or ref).removeprefix("refs/heads/"), commit, tree
    return branch, None, None


def started_from(job: JobRecord) -> Checkout | None:
    checkout = find_checkout(job.source) if job.source else None
    return checkout if checkout and checkout.repository == job.repository else None


def users_checkout(job: JobRecord, targets: Checkout | None = None) -> Checkout:
    """Return the checkout whose settings and hooks apply, which is never a job's worktree."""
    found = targets or started_from(job)
    if not found or (found.root and found.root.is_relative_to(job.worktree_root)):
        found = find_checkout(job.repository.root)
    return found or Checkout(job.repository, job.common_dir, None, "", None, None)


def find_target(context: Context, job: JobRecord, request: MergeRequest) -> Target:
    repository, into = job.repository, request.into
    name = job.target if into is None else _checked_name(repository, into)
    if name is None:
        checkout = started_from(job)
        if not (checkout and checkout.head):
            raise needs_into(f"Job {job.label} has no target branch")
        [head_tree] = repository.trees(checkout.head)
        return Target(
            DETACHED, checkout.head, checkout.head, head_tree, checkout, obstacle_in(checkout)
        )
    branch, tip, tree = read_branch(repository, name)
    if branch == job.branch:
        raise needs_into(f"{branch} is the job's own branch")
    owner = _owner(context, branch)
    if owner and not owner.settled:
        message = f"{branch} belongs to job {owner.label}, which still runs. Wait for it."
        raise SidebranchError("JOB_RUNNING", message)
    if owner and tip is None:
        raise needs_into(f"{branch} went when job {owner.label} was removed")
    start = tip
    if tree is None:
        start, tree = _start_of_new_branch(context, job)
    checkout, obstacle = None, None
    try:
        checkout = find_destination(repository, branch, list_worktrees(repository), job.source)
    except Obstacle as error:
        obstacle = error
    if checkout and tip is None:  # the user is on a branch that has no commit yet
        start, tree = None, repository.empty_tree()
    elif tip is None and into is None and not job.makes_target:
        raise needs_into(f"{branch}, the target of job {job.label}, is gone: deleted or renamed")
    return Target(branch, tip, start, tree, checkout, obstacle)


def needs_into(fault: str) -> SidebranchError:
    return SidebranchError(
        "INVALID_ARGUMENT", f"{fault}.", NextStep("Name the branch to land on with {into}.")
    )


def _checked_name(repository: Repository, into: str) -> str:
    name = into.removeprefix("refs/heads/")
    if not repository.is_branch_name(name):
        message = f"into {into[:100]!r} can't be a branch's name. Give one such as main."
        raise SidebranchError("INVALID_ARGUMENT", message)
    return name


def _owner(context: Context, branch: str) -> JobRecord | None:
    job_id = readable(branch[-8:])
    job = context.store.get(job_id) if context.store.has(job_id) else None
    return job if job and job.branch == branch else None


def _start_of_new_branch(context: Context, job: JobRecord) -> tuple[str | None, str]:
    """Return the commit and tree to start on: never ours, which may hold uncommitted work."""
    repository, base = job.repository, job.lineage.base
    start: str | None = base
    if not repository.is_on_users_ref(base):
        start = job.target and read_branch(repository, job.target)[1]
        start = start or _first_base(context, job)
    empty = repository.empty_tree()
    [tree] = repository.trees(start or empty)
    # A job in a repository without commits starts on an empty one of ours.
    is_ours = start and tree == empty and not repository.resolve(f"{start}^")
    return None if is_ours else start, tree


def _first_base(context: Context, job: JobRecord) -> str | None:
    """Return the user's commit that the job was started on, if that is still known."""
    if job.capture:
        return job.capture.head
    if job.builds_on:
        return _first_base(context, context.store.get(job.builds_on[0]))
    return None if job.scratch else job.lineage.base
