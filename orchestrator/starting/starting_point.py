"""Where a job starts from and where it will merge. A reviewing job starts from another job."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from orchestrator.checkouts.policy import users_policy
from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.own_change import current_work
from orchestrator.jobs.records import AdvisedProblem, Capture, JobRecord, Reviewed, problem
from orchestrator.jobs.requests import StartRequest
from orchestrator.jobs.settings import settings_path
from orchestrator.jobs.workspace import side_folders
from orchestrator.runs.critique import VERDICT_SCHEMA, material
from orchestrator.wording import name_some
from sandbox.git.client import Git
from sandbox.git.repository import HIDDEN_BRANCHES, Checkout, Repository, find_checkout
from sandbox.overlay.lineage import Lineage, committed_part, overlay_commit, with_overlay
from sandbox.system.locks import locked
from sandbox.system.paths import parents_of
from sandbox.worktree.capture import MOST_CAPTURED_BYTES, CaptureTooLarge, Snapshot, capture

_NOT_FOR_A_REVIEW = ("base", "after", "scratch", "answer_schema", "reviewer")


@dataclass(frozen=True)
class StartingPoint:
    lineage: Lineage
    target: str | None
    capture: Capture | None = None
    warnings: list[AdvisedProblem] = field(default_factory=list)
    makes_target: bool = False
    branch_prefix: str = ""


class StartingPoints:
    """A cache of starting points, so that one call captures a checkout only once."""

    def __init__(self, context: Context) -> None:
        self._context, wanted_prefix = context, context.settings.branch_prefix
        self._prefix = cache(lambda repository: _branch_prefix(repository, wanted_prefix))
        self._found: dict[tuple[Path, str | None], StartingPoint] = {}

    def find(
        self, checkout: Checkout, request: StartRequest, given: StartingPoint | None
    ) -> StartingPoint:
        repository, key = checkout.repository, (checkout.git_dir, request.base)
        if (name := request.target) is not None and not repository.is_branch_name(name):
            message = f"target {name[:100]!r} can't be a branch's name. Give one such as main."
            raise SidebranchError("INVALID_ARGUMENT", message)
        if not (given or key in self._found):
            self._found[key] = start_from(self._context, checkout, request.base)
        point = given or self._found[key]
        target = point.target if given else request.target or point.target
        is_own = target in (None, checkout.branch) and checkout.head
        stale = () if target == point.target else ("TARGET_BEHIND",)
        return replace(
            point,
            target=target,
            warnings=[each for each in point.warnings if each.code not in stale],
            makes_target=not (is_own or repository.resolve(f"refs/heads/{target}")),
            branch_prefix=self._prefix(repository),
        )


def scratch_checkout(home: Home) -> Checkout:
    """Return the empty repository that sidebranch keeps, and make it if need be."""
    with locked(home.job_lock("scratch")):
        if not (home.scratch / "refs").exists():
            Git(home.root).run("init", "--bare", "--template=", str(home.scratch))
    return Checkout(Repository(home.scratch), home.scratch, None, "", None, None)


def start_from(context: Context, checkout: Checkout, base: str | None) -> StartingPoint:
    repository = checkout.repository
    if checkout.root:
        _check_include_file(checkout.root / ".worktreeinclude")
    if base is not None:
        commit, branch = _resolve_base(checkout, base)
        holds_uncommitted = committed_part(repository, commit) != commit  # another job's head may
        lineage = Lineage(commit, commit, None, holds_uncommitted)
        warnings = _behind_warnings(repository, branch, commit) if branch else []
        return StartingPoint(lineage, branch or checkout.branch, warnings=warnings)

    head = checkout.head or repository.commit(repository.empty_tree(), [], "Empty start")
    target = checkout.branch
    if checkout.root is None:
        return StartingPoint(Lineage(head, head), target)
    snapshot = _capture(context, checkout, checkout.root)
    overlay = overlay_commit(repository, head, snapshot.tree)
    text = "The job does not see these, which are too large, unreadable or other repositories"
    left_out = problem("FILES_LEFT_OUT", f"{text}: {name_some(snapshot.left_out)}")
    return StartingPoint(
        Lineage(head, head, overlay),
        target,
        Capture(head=head, snapshot=overlay) if overlay else None,
        [left_out] if snapshot.left_out else [],
    )


def _behind_warnings(repository: Repository, branch: str, base: str) -> list[AdvisedProblem]:
    tip = repository.resolve(f"refs/heads/{branch}")
    if tip is None or repository.is_ancestor(base, tip):
        return []
    cause = (
        f"At the start, your {branch} lacked commits of the job's base. A merge lands only the"
        f" job's own change, so pull them into {branch} first."
    )
    return [problem("TARGET_BEHIND", cause)]


def _capture(context: Context, checkout: Checkout, root: Path) -> Snapshot:
    """Capture the checkout, less our own folders and all else that confinement would hide."""
    beside = (each.parent for each in side_folders(context.worktree_root, "any"))
    ours = [*{context.home.root, context.worktree_root, settings_path(), *beside} - {root}]
    try:
        return capture(checkout, users_policy(context.settings).plus(readable=[root], hidden=ours))
    except CaptureTooLarge as error:
        largest = (f"{name} ({size >> 20} MiB)" for name, size in error.sizes.most_common(3))
        raise SidebranchError(
            "LIMIT_EXCEEDED",
            f"{root} has {error.sizes.total() >> 20} MiB of uncommitted files, and a job takes at"
            f" most {MOST_CAPTURED_BYTES >> 20} MiB along. The most is in {name_some(largest)}.",
            NextStep("Add that to .gitignore, commit it, or give HEAD as the job's base."),
        ) from None


def _branch_prefix(repository: Repository, wanted: str) -> str:
    """Return the prefix for a job's branch, changed if git or jj would not allow `wanted`."""
    if (repository.root / ".jj").is_dir():
        # jj takes every branch for a bookmark, and abandons the commits of one that is deleted.
        return f"{HIDDEN_BRANCHES}{wanted}"
    folders = [f"refs/heads/{each}" for each in parents_of(f"{wanted}label")]
    # As patterns that match nothing below them. Git can't have both `a` and `a/b`.
    taken = repository.refs(*(f"{each[:-1]}[{each[-1]}]" for each in folders)) if folders else {}
    return wanted.replace("/", "-") if taken else wanted


def _check_include_file(path: Path) -> None:
    """Refuse UTF-16, which git would read as patterns that match nothing."""
    if path.is_file() and b"\0" in path.read_bytes():
        raise SidebranchError("INVALID_CONFIG", f"{path}: it is not UTF-8 text. Save it as UTF-8.")


def _resolve_base(checkout: Checkout, base: str) -> tuple[str, str | None]:
    """Return the commit, and the branch's own name if `base` is a branch, here or on a remote."""
    repository = checkout.repository
    branch = base.removeprefix("refs/heads/")
    if commit := repository.refs(f"refs/heads/{branch}").get(f"refs/heads/{branch}"):
        return commit, branch

    def parse(*arguments: str) -> str:  # in the checkout, as each worktree has a HEAD of its own
        return checkout.git.text("rev-parse", "--verify", "--quiet", *arguments, ok=(0, 1, 128))

    if commit := parse("--end-of-options", f"{base}^{{commit}}"):
        ref = parse("--symbolic-full-name", "--end-of-options", base)
        return commit, _remote_branches(repository, ref).get(ref) if ref else None
    branches = _remote_branches(repository, "refs/remotes/")
    remote = [ref for ref, name in branches.items() if name == base]
    if len(remote) == 1:
        return parse(remote[0]), base
    fault = f"is on several remotes: {name_some(remote)}" if remote else "names no commit or branch"
    message = f"base {base[:100]!r} {fault}. See `git branch --all`, or fetch it first."
    raise SidebranchError("INVALID_ARGUMENT", message)


def _remote_branches(repository: Repository, pattern: str) -> dict[str, str]:
    """Return the remote-tracking refs that match, each with its branch's name on the remote."""
    # A remote's name may hold a slash too.
    remotes = sorted(repository.git.text("remote").split(), key=len, reverse=True)
    form = f"refs/remotes/(?:{'|'.join([*map(re.escape, remotes), '[^/]+'])})/(?!HEAD$|-)(.+)"
    found = (re.fullmatch(form, ref) for ref in repository.refs(pattern))
    return {each[0]: each[1] for each in found if each}


@dataclass(frozen=True)
class ReviewSubject:
    """The job under review, as it was at the call."""

    job: JobRecord
    material: str

    @property
    def reviewed(self) -> Reviewed:
        lineage = self.job.lineage
        return Reviewed(job_id=self.job.id, base=lineage.base, head=lineage.head)

    @property
    def checkout(self) -> Checkout:
        """The root of the job's source checkout, from which findings name their files."""
        job, repository = self.job, self.job.repository
        found = find_checkout(source) if (source := job.live_source) else None
        if found and found.repository.common_dir == job.common_dir:
            return found
        return Checkout(repository, repository.common_dir, None, "", None, None)

    @property
    def starting_point(self) -> StartingPoint:
        head, content = self.job.lineage.head, with_overlay(self.job.repository, self.job.lineage)
        overlay = None if content == head else content
        lineage = Lineage(head, head, overlay, self.job.lineage.holds_uncommitted)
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


def find_subject(context: Context, request: StartRequest) -> ReviewSubject | None:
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
        message = (
            f"reviews: job {job.label} is {job.review}, and has no change. Name a pending job."
        )
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.scratch and request.runner == "cluster":
        message = "reviews: a scratch job has no remote to travel through. Review it locally."
        raise SidebranchError("INVALID_ARGUMENT", message)
    if job.is_out_of_money:
        raise SidebranchError(
            "BUDGET_EXCEEDED",
            f"A review counts toward the max_cost_usd of job {job.label}, which is spent."
            f" Start a read job with base={job.lineage.head} instead.",
        )
    return ReviewSubject(job, material(context.home.job_files(job.id), job))
