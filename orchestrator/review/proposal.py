"""Planning a job's merge and finding its blockers. The review and the merge share this."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.own_change import Work
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.review.forecast import conflicting_jobs, conflicts_on, may_meet
from orchestrator.review.guards import incomplete_refusals, scope_refusals, secret_refusals
from orchestrator.review.selection import select
from orchestrator.review.target import DETACHED, Target, local_changes, refusal, users_checkout
from orchestrator.review.users_commits import lacks_identity
from orchestrator.wording import name_some
from sandbox.git.authorship import Author
from sandbox.git.restack import read_commits
from sandbox.git.three_way import (
    changed_paths,
    merge_branches,
    merge_preferring_ours,
    merge_trees,
    with_paths_from,
)
from sandbox.landing.checkout_update import CheckoutUpdate, TreeChange, plan_update
from sandbox.landing.destination import Obstacle

_MARKER = r"^(<{7}|>{7})( |$)"


@dataclass
class Proposal:
    """A job's planned merge: the `change` to land, and the target's `tree` with it."""

    job: JobRecord
    target: Target
    change: TreeChange
    chosen: set[str] | None  # the files, if not all
    tree: str
    update: CheckoutUpdate | None = None
    author: Author | None = None
    refusals: list[SidebranchError] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # the codes that were passed


def propose(context: Context, work: Work, target: Target, request: MergeRequest) -> Proposal:
    job = work.job
    change, chosen = _chosen_change(job, request)
    tree, conflicts = change.after, list[str]()
    if change.before != target.tree:
        merged = merge_branches(job.repository, change.before, target.tree, change.after)
        tree, conflicts = merged.tree, merged.named_conflicts
    proposal = Proposal(job, target, change, chosen, tree)
    refusals = proposal.refusals
    if waiting := _unmerged_dependencies(context, job, target):
        refusals.append(waiting)
    if markers := left_markers(work, change):
        refusals.append(markers)
    if target.obstacle:
        refusals.append(local_changes(target.obstacle))
    if request.strategy == "apply":
        _plan_apply(proposal, conflicts)
    elif target.branch == DETACHED:
        step = NextStep("Name the branch to land on with {into}, or merge with {apply}.")
        refusals.append(
            SidebranchError("INVALID_ARGUMENT", f"Job {job.label} has no target branch.", step)
        )
    else:
        if not waiting:  # else it conflicts only for the lack of them
            _plan_commit(proposal, conflicts)
        proposal.author = Author.of(users_checkout(job, target.checkout).git)
        if missing := lacks_identity(proposal.author):
            refusals.append(missing)
    for guard in (
        *(() if request.paths else incomplete_refusals(work)),
        *scope_refusals(job, *change),
        *secrets_of(proposal, request),
    ):
        if guard.code in (request.accept or ()):
            proposal.accepted.append(guard.code)
        else:
            refusals.append(guard)
    return proposal


def secrets_of(proposal: Proposal, request: MergeRequest) -> Iterator[SidebranchError]:
    """Yield a refusal if a file or commit message that would land holds a likely secret."""
    job, start, trees = proposal.job, proposal.target.start, [proposal.change.after]
    if request.strategy == "merge" and start:
        span = (job.lineage.head, "--not", job.lineage.base, start)
        trees += (each.tree for each in read_commits(job.repository, *span))
        if chosen := proposal.chosen:
            trees = [
                with_paths_from(job.repository, job.lineage.base, each, chosen) for each in trees
            ]
    known = dict.fromkeys([proposal.change.before, proposal.target.tree])
    return secret_refusals(job, list(dict.fromkeys(trees)), list(known), request.message)


def _chosen_change(job: JobRecord, request: MergeRequest) -> tuple[TreeChange, set[str] | None]:
    base, head = job.repository.trees(job.lineage.base, job.lineage.head)
    if request.paths is None:
        return TreeChange(base, head), None
    if not request.paths:
        message = "paths is empty. Name some files, or leave it out to merge them all."
        raise SidebranchError("INVALID_ARGUMENT", message)
    tree, files, unmatched = select(job, request.paths)
    if unmatched:
        cause = f"paths: job {job.label} has no change in {name_some(p[:200] for p in unmatched)}."
        step = NextStep("Name files or folders as {review} lists them.")
        raise SidebranchError("INVALID_ARGUMENT", cause, step)
    return TreeChange(base, tree), None if tree == head else files


def _plan_commit(proposal: Proposal, conflicts: list[str]) -> None:
    job, target = proposal.job, proposal.target
    uncommitted = needs_uncommitted(job, proposal.change, target.start, target.tree)
    if uncommitted or (conflicts and _applies(proposal)):
        paths = uncommitted or conflicts
        cause = (
            f"Job {job.label} changed or undid work that is not committed, in {name_some(paths)}."
        )
        advice = NextStep("Commit that work first, or merge with {apply}.")
        proposal.refusals.append(refusal("DEPENDS_ON_UNCOMMITTED", cause, paths, advice))
    elif conflicts:
        proposal.refusals.append(_conflict(proposal, conflicts))
    elif proposal.tree == target.tree:
        proposal.refusals.append(_already_there(proposal))
    elif target.checkout:
        step = TreeChange(target.present_tree, proposal.tree)
        try:
            proposal.update = plan_update(target.checkout, step, step)
        except Obstacle as obstacle:
            proposal.refusals.append(local_changes(obstacle))


def _plan_apply(proposal: Proposal, conflicts: list[str]) -> None:
    job, target = proposal.job, proposal.target
    if target.checkout is None:
        message = f"apply needs {target.branch} checked out. Switch to it, or use squash."
        proposal.refusals.append(SidebranchError("INVALID_ARGUMENT", message))
        return
    try:
        proposal.update = plan_update(target.checkout, proposal.change, None, merge_branches)
    except Obstacle as obstacle:
        is_committed = set(conflicts).intersection(obstacle.paths) and not needs_uncommitted(
            job, proposal.change, target.start, target.tree
        )
        proposal.refusals.append(
            _conflict(proposal, conflicts) if is_committed else local_changes(obstacle)
        )
    else:
        if not proposal.update.edits:
            proposal.refusals.append(_already_there(proposal))


def _applies(proposal: Proposal) -> bool:
    if proposal.target.checkout is None or proposal.target.stacked:
        return False
    try:
        plan_update(proposal.target.checkout, proposal.change, None, merge_branches)
    except Obstacle:
        return False
    return True


def _conflict(proposal: Proposal, paths: list[str]) -> SidebranchError:
    job, branch = proposal.job, proposal.target.branch
    named, ids = _to_blame(proposal, paths)
    cause = f"Job {job.label} conflicts with {name_some(named)} in {name_some(paths)}."
    step = "Have its agent resolve that, with {update}."
    if branch != job.target:
        step = "Merge that in its worktree, and resolve the conflicts."
    error = refusal("MERGE_CONFLICT", cause, paths, NextStep(step))
    error.details |= {"job_ids": ids} if ids else {}
    return error


def _to_blame(proposal: Proposal, paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the names of the branch and stacked jobs that cause a conflict, and the jobs' ids."""
    job, target = proposal.job, proposal.target
    near = [each for each in target.stacked if each.id not in job.builds_on and may_meet(job, each)]
    found = [
        each
        for each in conflicting_jobs(job, near, target.present_tree)
        if {*each.paths} & {*paths}
    ]
    jobs = [each.job for each in found]
    is_targets = not {path for each in found for path in each.paths}.issuperset(paths)
    if is_targets and near and not conflicts_on(target.present_tree, job):
        jobs, is_targets = near, False  # it is only their sum that conflicts
    return [target.branch] * is_targets + [j.label for j in jobs], [j.id for j in jobs]


def _already_there(proposal: Proposal) -> SidebranchError:
    message = f"{proposal.target.name} has these changes already. Prune or discard the job."
    return SidebranchError("NOTHING_TO_MERGE", message)


def needs_uncommitted(
    job: JobRecord, change: TreeChange, commit: str | None, tree: str
) -> list[str]:
    """Return the paths where the change builds on or undoes captured work that `commit` lacks."""
    if not job.lineage.holds_uncommitted:
        return []
    repository = job.repository
    fork = (commit and repository.merge_base(job.lineage.base, commit)) or repository.empty_tree()
    with_captured = merge_preferring_ours(repository, fork, tree, change.before)
    if with_captured == tree:
        return []
    wanted = merge_trees(repository, change.before, with_captured, change.after)
    alone = merge_trees(repository, change.before, tree, change.after)
    if wanted.conflicts or alone.conflicts:
        return [path for path in alone.conflicts if path not in wanted.conflicts]
    together = merge_trees(repository, tree, alone.tree, with_captured)
    return together.conflicts or changed_paths(repository, together.tree, wanted.tree)


def _unmerged_dependencies(
    context: Context, job: JobRecord, target: Target
) -> SidebranchError | None:
    stacked = {each.id for each in target.stacked}
    others = [context.store.get(each) for each in job.builds_on if each not in stacked]
    waiting = [other for other in others if other.review not in ("merged", "applied", "empty")]
    only_upstream = [other for other in others if _landed_upstream(other, target)]
    if not (waiting or only_upstream) or _has_base(job, target):
        return None
    if not waiting:
        ids = [other.id for other in only_upstream]
        names = name_some(other.label for other in only_upstream)
        cause = f"Job {job.label} builds on {names}, which was merged upstream."
        message = f"{cause} Pull that into {target.branch} first."
        return SidebranchError("DEPENDENCY_UNMERGED", message, job_ids=ids)
    named = name_some(f"{other.label} ({other.review or other.status})" for other in waiting)
    gone = next((other.label for other in waiting if other.review == "discarded"), None)
    return SidebranchError(
        "DEPENDENCY_UNMERGED",
        f"Job {job.label} builds on {named}. Merge that first or in the same call.",
        NextStep("{undo} brings back a discarded one.", gone) if gone else None,
        job_ids=[other.id for other in waiting],
    )


def _landed_upstream(job: JobRecord, target: Target) -> bool:
    """Return whether the job was published and merged, and the target lags its upstream."""
    if job.review != "merged" or not job.publication or not target.start:
        return False
    ref, repository = f"refs/heads/{target.branch}", job.repository
    upstream = repository.git.text("for-each-ref", "--format=%(upstream)", ref)
    tip = repository.resolve(upstream) if upstream else None
    return tip is not None and not repository.is_ancestor(tip, target.start)


def _has_base(job: JobRecord, target: Target) -> bool:
    """Return whether the target has all that the job builds on, however it got there."""
    repository, base = job.repository, job.lineage.base
    fork = (target.start and repository.merge_base(base, target.start)) or repository.empty_tree()
    return merge_trees(repository, fork, target.tree, base) == (target.tree, [])


def left_markers(work: Work, change: TreeChange) -> SidebranchError | None:
    if not (marked := files_with_markers(work, change)):
        return None
    cause = f"Conflict markers are left in {name_some(marked)}."
    step = NextStep("Have them resolved with {follow_up}, or edit them in the worktree.")
    return refusal("MERGE_CONFLICT", cause, marked, step)


def files_with_markers(work: Work, change: TreeChange) -> list[str]:
    """Return the once conflicted files that still have markers. Others may have some by design."""
    gathered = work.found.gathered
    conflicted = {*work.job.conflicted, *(gathered.unmerged if gathered else ())}
    if not conflicted:
        return []
    git = work.job.repository.git
    changed = git.fields("diff-tree", "-r", "-z", "--name-only", "-M", f"-G{_MARKER}", *change)
    touched = [path for path in changed if path in conflicted]
    if not touched:
        return []
    search = ("grep", "-z", "-l", "-I", "-E", "-e", _MARKER, change.after, "--")
    found = git.with_options("--literal-pathspecs").fields(*search, *touched[:500], ok=(0, 1))
    return [name.partition(":")[2] for name in found]
