"""A job's worktree and branch, and the one way to learn what they hold."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from orchestrator.jobs import states
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import count_changes, note_gathered
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.records import JobRecord
from sandbox.confinement.policy import Policy
from sandbox.git.client import GitError
from sandbox.git.registry import Worktree
from sandbox.git.repository import Repository
from sandbox.git.three_way import merge_trees
from sandbox.overlay.lineage import Lineage, following, with_overlay
from sandbox.overlay.separation import Separator
from sandbox.worktree.create import create_worktree
from sandbox.worktree.gather import Gathered, gather
from sandbox.worktree.include import copy_included
from sandbox.worktree.private_git import close_private_git

_SUBJECT_CHARS = 72


def spares_folder(worktree_root: Path) -> Path:
    return worktree_root / "_spares"


def pin_prefix(job_id: str) -> str:
    return f"refs/sidebranch/jobs/{job_id}/"


def pin(job: JobRecord, *extra_commits: str) -> None:
    """Keep the job's commits through `git gc`, whatever becomes of its branch."""
    lineage = job.lineage
    commits = {
        "base": lineage.base,
        "head": lineage.head,
        "overlay": lineage.overlay,
        "capture": job.capture and job.capture.snapshot,
        f"run-{len(job.runs)}": job.run.head_commit,
        **{f"saved/{commit}": commit for commit in extra_commits},
    }
    prefix = pin_prefix(job.id)
    job.repository.set_refs({prefix + name: commit for name, commit in commits.items() if commit})


def drop_pins(repository: Repository, job_id: str) -> None:
    repository.set_refs(dict.fromkeys(repository.refs(pin_prefix(job_id))))


def drop_traces(home: Home, repository: Repository, job_id: str) -> None:
    drop_pins(repository, job_id)
    shutil.rmtree(home.job_files(job_id).root, ignore_errors=True)


def subject_of(prompt: str) -> str:
    line = " ".join(prompt.strip().partition("\n")[0].split())
    return line if len(line) <= _SUBJECT_CHARS else line[: _SUBJECT_CHARS - 1] + "…"


@dataclass(frozen=True)
class Workspace:
    repository: Repository
    worktree: Worktree
    root: Path
    branch: str
    source: Path | None  # the checkout that the job was started from, while that exists
    files: JobFiles
    confinement: Policy | None
    included: tuple[str, ...]

    @classmethod
    def of(cls, context: Context, job: JobRecord) -> "Workspace":
        return cls.in_home(context.home, job)

    @classmethod
    def in_home(cls, home: Home, job: JobRecord) -> "Workspace":
        repository = job.repository
        checkouts = dict.fromkeys((repository.root, job.common_dir, job.source or job.common_dir))
        confinement = Policy(
            writable=(job.worktree,), readable=tuple(checkouts), hidden=(home.root,)
        )
        return cls(
            repository=repository,
            worktree=Worktree(repository, job.worktree),
            root=job.worktree_root,
            branch=job.branch,
            source=job.source if job.source and job.source.is_dir() else None,
            files=home.job_files(job.id),
            confinement=confinement if job.confined else None,
            included=tuple(job.included),
        )

    def create(self, commit: str, *, on_branch: bool, use_spare: bool) -> None:
        create_worktree(
            self.repository,
            self.worktree.path,
            self.branch if on_branch else None,
            commit,
            source=self.source,
            spares=spares_folder(self.root) if use_spare else None,
            confinement=self.confinement,
        )

    def copy_included(self) -> list[str]:
        return copy_included(self.source, self.worktree) if self.source else []

    def gather(self, *, rescue: bool = False) -> Gathered:
        rescue_to = self.files.rescued if rescue else None
        return gather(self.worktree, self.confinement, exclude=self.included, rescue_to=rescue_to)

    def import_private_git(self) -> dict[str, str]:
        """Take in what a confined agent did with git; returns its work off the branch, by name."""
        if self.confinement is None:
            return {}
        return close_private_git(self.worktree, self.files.private_git, self.confinement)

    def branch_tip(self) -> str | None:
        return self.repository.resolve(f"refs/heads/{self.branch}")


def separator_for(job: JobRecord) -> Separator:
    captured = (job.capture.head, job.capture.snapshot) if job.capture else None
    return Separator(job.repository, job.target, captured, job.included)


@dataclass(frozen=True)
class Work:
    """`gathered` is None without a worktree, and `tip` without a branch."""

    job: JobRecord
    lineage: Lineage
    gathered: Gathered | None
    tip: str | None


def current_work(context: Context, job: JobRecord, *, rescue: bool = False) -> Work:
    """The job's own change as it is now, with all that people have done in plain git.

    No branch or index moves. Hold the job's lock if it has settled.
    """
    if not job.settled:
        return _running_work(context, job)
    if not job.has_branch and not job.has_worktree:
        return Work(job, job.lineage, None, None)

    workspace = Workspace.of(context, job)
    gathered = None
    if job.has_worktree and workspace.worktree.exists:
        if elsewhere := workspace.import_private_git():  # left by a settle that failed
            pin(job, *elsewhere.values())
        gathered = workspace.gather(rescue=rescue)
    on_branch = gathered is not None and gathered.branch == job.branch
    tip = gathered.head if gathered and on_branch else workspace.branch_tip()

    seen = job.model_copy(deep=True)
    seen.has_branch, seen.has_worktree = tip is not None, gathered is not None
    follow_people(seen, gathered, tip)
    if gathered:
        note_gathered(seen, gathered)
    if seen.lineage != job.lineage:
        _recount(seen, job)
    # A person's edit on top of the user's uncommitted lines is not on the branch, and may be taken
    # back: the stored lineage must go on describing the branch.
    passing = seen.lineage.holds_uncommitted and job.lineage.overlay is not None
    if seen != job and not passing:
        pin(seen)
        _store_changes(context, job, seen)
    return Work(seen, seen.lineage, gathered, tip)


def follow_people(job: JobRecord, gathered: Gathered | None, branch_tip: str | None) -> None:
    """Make the job's lineage take in what was done with plain git since it settled."""
    repository = job.repository
    tip = (gathered and gathered.head) or branch_tip or job.lineage.head
    tree = gathered.tree if gathered else None
    left_behind = branch_tip and tip != branch_tip and repository.is_ancestor(tip, branch_tip)
    if branch_tip and left_behind and tree and _holds_only(job, tip, tree):
        tip, tree = branch_tip, None  # the branch was freed, and went on elsewhere
    lineage = following(repository, job.lineage, tip, job.target)
    same_tip = tip == (job.seen_tip or job.lineage.head)
    same_files = _holds_only(job, job.lineage.head, tree) if tree else tip == job.lineage.head
    if not (lineage == job.lineage and same_tip and same_files):
        job.lineage = separator_for(job).after_person(lineage, tip, tree, subject_of(job.prompt))
        job.seen_tip = tip


def _holds_only(job: JobRecord, commit: str, tree: str) -> bool:
    """Whether the files are those of `commit`, apart from the overlay."""
    lineage = job.lineage
    if lineage.overlay:
        tree, conflicts = merge_trees(job.repository, lineage.overlay, lineage.base, tree)
        if conflicts:
            return False
    return job.repository.trees(commit) == [tree]


def _recount(job: JobRecord, before: JobRecord) -> None:
    count_changes(job)
    if job.files_changed:
        if job.review in ("merged", "applied", "empty"):
            states.set_review(job, "pending")
    elif before.files_changed and job.lineage.base != before.lineage.base:
        states.set_review(job, "merged")  # by hand


def _store_changes(context: Context, before: JobRecord, after: JobRecord) -> None:
    with context.store.edit(before.id) as stored:
        for field in JobRecord.model_fields:
            if getattr(before, field) != getattr(after, field):
                setattr(stored, field, getattr(after, field))


def _running_work(context: Context, job: JobRecord) -> Work:
    workspace = Workspace.of(context, job)
    if not job.has_worktree or job.run.due_tree or not workspace.worktree.exists:
        return Work(job, job.lineage, None, None)
    try:
        gathered = workspace.gather()
    except (GitError, OSError):
        if workspace.worktree.exists:
            raise
        return Work(job, job.lineage, None, None)  # it settled as empty just now
    start = job.run.start_commit or with_overlay(job.repository, job.lineage)
    live = job.model_copy(deep=True)
    live.lineage = separator_for(job).after_run(
        job.lineage, start, gathered.head or start, gathered.tree, subject_of(job.prompt)
    )
    count_changes(live)
    return Work(live, live.lineage, gathered, gathered.head)
