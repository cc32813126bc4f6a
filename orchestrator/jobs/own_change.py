"""A job's own change as it is now, whatever people have done to it with plain git."""

from dataclasses import dataclass

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs import states
from orchestrator.jobs.check_runs import refresh_results
from orchestrator.jobs.commands import take_present_commands
from orchestrator.jobs.commit_message import note_subjects, subject_of
from orchestrator.jobs.context import Context
from orchestrator.jobs.findings import count_changes
from orchestrator.jobs.overwrite import take_in_commits
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.workspace import Workspace, WorkspaceContent, pin, tip_of
from sandbox.git.client import GitError
from sandbox.git.registry import Worktree
from sandbox.git.three_way import changed_paths, merge_trees, with_paths_from
from sandbox.overlay.lineage import follow_target, with_overlay
from sandbox.system.locks import is_held, locked

UNDECIDED = ("pending", "published")
_NOTHING = WorkspaceContent(None, None)


@dataclass(frozen=True)
class Work:
    job: JobRecord
    found: WorkspaceContent = _NOTHING
    is_damaged: bool = False


class DamagedJob(SidebranchError):
    """An error for a job whose repository, branch or worktree can't be read."""


def current_work(context: Context, job: JobRecord) -> Work:
    """Return the job with the edits that people have made. Hold its lock if it has settled."""
    if job.settled and not job.has_branch and not job.has_worktree:
        return Work(job)
    try:
        return _settled_work(context, job) if job.settled else _running_work(context, job)
    except (GitError, PermissionError, FileNotFoundError) as error:
        raise _damage(job, error) from error


def present_state(context: Context, job_id: str) -> JobRecord:
    """Take the job's lock, and return the job with the edits that people have made."""
    with locked(context.home.job_lock(job_id)):
        job = context.store.get(job_id)
        return current_work(context, job).job if job.settled else job


def _damage(job: JobRecord, error: Exception) -> DamagedJob:
    repository, code = job.repository, "GIT_FAILED"
    step = "Fix that and try again, or drop the job with {discard}, which keeps its folder."
    if not repository.exists:
        code, fault = "NOT_A_REPOSITORY", f"its repository {repository.root} is gone"
        step = "If it was moved, call from its new place. Else drop the job with {discard}."
    elif job.worktree.is_dir() and not Worktree(repository, job.worktree).find_git_dir():
        fault = (
            f"{repository.root} no longer knows its worktree {job.worktree}, as after a new clone"
        )
        step = "Copy out what you need, then drop the job with {discard}."
    else:
        fault = str(error).rstrip(".")
    return DamagedJob(code, f"Job {job.label} can't be read: {fault}.", NextStep(step))


def _settled_work(context: Context, job: JobRecord) -> Work:
    workspace, seen = Workspace.of(context.home, job), job.model_copy(deep=True)
    note_subjects(workspace.files, seen)
    if job.has_worktree and workspace.worktree.exists and not is_held(workspace.files.command_lock):
        workspace.import_private_git(seen)  # left by a settle that failed
    found = take_in_commits(workspace)
    seen.has_branch, seen.has_worktree = found.tip is not None, found.gathered is not None
    follow_edits(seen, workspace, found)
    if found.gathered:
        workspace.note(seen, found.gathered)
    if seen.lineage != job.lineage:
        _recount(seen, job)
    if seen.review in UNDECIDED:
        take_present_commands(context.store, seen)
        refresh_results(context.store, seen)
    # A person's edit on top of the user's uncommitted lines is not on the branch, and may be taken
    # back: the stored lineage must go on describing the branch.
    passing = seen.lineage.holds_uncommitted and job.lineage.overlay is not None
    if seen != job and not passing:
        pin(seen)
        store_changes(context, job, seen)
    return Work(seen, found)


def follow_edits(job: JobRecord, workspace: Workspace, found: WorkspaceContent) -> None:
    """Update the job's lineage with the edits and commits that were made since it settled."""
    repository, separator, (gathered, branch_tip) = job.repository, workspace.separator, found
    own_tip = tip_of(job)
    tip = (gathered and gathered.head) or branch_tip or own_tip
    tree = gathered.tree if gathered else None
    left_behind = branch_tip and tip != branch_tip and repository.is_ancestor(tip, branch_tip)
    whole = workspace.with_hidden(job, tip)
    if branch_tip and left_behind and tree and _holds_only(job, whole, tree):
        tip, tree = branch_tip, None  # the branch was freed, and went on elsewhere
        whole = workspace.with_hidden(job, tip)
    if tree and job.lineage.holds_uncommitted:
        # What only the worktree shows is not given up by a `git stash` or `git clean` there.
        hidden = set(changed_paths(repository, tip, whole))
        wiped = hidden.difference(changed_paths(repository, tip, tree))
        tree = with_paths_from(repository, tree, whole, wiped)
    lineage = follow_target(repository, job.lineage, tip, separator.target)
    same_tip = tip == (job.seen_tip or own_tip)
    same_files = _holds_only(job, job.lineage.head, tree) if tree else tip == own_tip
    if not (lineage == job.lineage and same_tip and same_files):
        job.lineage = separator.after_person(lineage, whole, tree, subject_of(job.prompt))
        job.seen_tip = tip


def _holds_only(job: JobRecord, commit: str, tree: str) -> bool:
    """Return whether the files are those of `commit`, apart from the overlay."""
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


def store_changes(context: Context, before: JobRecord, after: JobRecord) -> None:
    with context.store.edit(before.id) as stored:
        for field in JobRecord.model_fields:
            if getattr(before, field) != getattr(after, field):
                setattr(stored, field, getattr(after, field))


def _running_work(context: Context, job: JobRecord) -> Work:
    workspace = Workspace.of(context.home, job)
    if not job.has_worktree or job.run.due_tree:
        return Work(job)
    try:
        found = workspace.look()
    except (GitError, OSError):
        if workspace.worktree.exists:
            raise
        return Work(job)  # it settled as empty just now
    if not (gathered := found.gathered):
        return Work(job)
    start = job.run.start_commit or with_overlay(job.repository, job.lineage)
    live = job.model_copy(deep=True)
    live.lineage = workspace.separator.after_run(
        job.lineage, start, gathered.head or start, gathered.tree, subject_of(job.prompt)
    )
    count_changes(live)
    return Work(live, found)
