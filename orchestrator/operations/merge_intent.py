"""Preparing a landing: its commits, and the record for a recovery or an undo."""

from collections.abc import Mapping
from itertools import pairwise

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.workspace import pin
from orchestrator.operations.operation_log import MergeRecord, Operation, OperationEntry
from orchestrator.review import history
from orchestrator.review.proposal import Proposal
from orchestrator.review.stack import Stack
from orchestrator.review.users_commits import as_users_commits, message_to_land
from sandbox.git.restack import rewrite
from sandbox.git.three_way import merge_branches, merge_preferring_ours, with_paths_from
from sandbox.landing.checkout_update import TreeChange
from sandbox.overlay.lineage import has_overlay, with_base


def make_commits(context: Context, stack: Stack, hooked: Mapping[str, dict[str, str]]) -> list[str]:
    """Make one commit for each job, each on the one before. `hooked` has messages by job id."""
    commits: list[str] = []
    for proposal in stack.proposals if stack.request.strategy != "apply" else ():
        start = commits[-1] if commits else stack.target.start
        job = proposal.job
        messages = hooked.get(job.id) or {"": message_to_land(context, job, stack.request.message)}
        commits.append(_make_commit(proposal, stack.request, start, messages))
    return commits


def _make_commit(
    proposal: Proposal, request: MergeRequest, start: str | None, messages: dict[str, str]
) -> str:
    job = proposal.job
    assert proposal.author
    parents = [start] if start else []
    if start and request.strategy == "merge":
        parents.append(
            as_users_commits(job, proposal.author, _jobs_commits(proposal, start), start, messages)
        )
    return proposal.author.commit(proposal.tree, parents, messages[""])


def _jobs_commits(proposal: Proposal, start: str) -> str:
    """Return the job's head, or a copy on `start` if its history has more than is to land."""
    job, chosen = proposal.job, proposal.chosen
    repository, base, head = job.repository, job.lineage.base, job.lineage.head
    is_clean = chosen is None and repository.is_ancestor(base, start)
    if is_clean and not has_overlay(repository, head, start):
        return head

    def moved(tree: str) -> str | None:
        if chosen is not None:
            tree = with_paths_from(repository, base, tree, chosen)
        merged = merge_branches(repository, base, start, tree)
        return None if merged.conflicts else merged.tree

    return rewrite(repository, head, since=base, onto=start, new_tree=moved)


def describe_merges(
    context: Context, operations: list[Operation], stack: Stack, commits: list[str]
) -> Operation:
    """Fill in each job's operation as if it landed alone. Return the lowest, with the rest."""
    request, target, update = stack.request, stack.target, stack.top.update
    index = _shares(stack, update.index if update else None)
    files = _shares(stack, update.files if update else None)
    olds = [target.tip, *commits[:-1]]
    for number, (operation, proposal) in enumerate(zip(operations, stack.proposals, strict=True)):
        old, commit = olds[number], commits[number] if commits else None
        job, whole = proposal.job, proposal.chosen is None
        base = job.lineage.head
        if not whole:
            base = job.repository.commit(
                proposal.change.after, [job.lineage.base], "The merged part"
            )
        lineage = with_base(job.repository, job.lineage, base)
        trees = {*(index[number] or ()), *(files[number] or ())}
        trees -= {proposal.target.tree, commit and proposal.tree}
        before_and_after = (job.lineage.base, job.lineage.overlay, base, lineage.overlay)
        pin(job, *filter(None, (commit, old, *trees, *before_and_after)))
        operation.merge = MergeRecord(
            strategy=request.strategy,
            branch=target.branch,
            old=old,
            commit=commit,
            lineage=lineage,
            whole=whole,
            skipped_checks=request.skip_checks and bool(job.check_commands or stack.hooks),
            accepted=proposal.accepted,
            checkout_name=target.checkout.git_dir.name if target.checkout else None,
            index=index[number],
            files=files[number],
        )
        _describe(context, operation, proposal, request)
    lowest, *above = operations
    lowest.above = above
    return lowest


def _shares(stack: Stack, whole: TreeChange | None) -> list[TreeChange | None]:
    """Split the change to the user's index or files into one step for each job."""
    if whole is None:
        return [None] * len(stack.proposals)
    repository, base = stack.top.job.repository, stack.target.tree
    between = [
        merge_preferring_ours(repository, base, whole.before, proposal.tree)
        for proposal in stack.proposals[:-1]
    ]
    return [TreeChange(*pair) for pair in pairwise([whole.before, *between, whole.after])]


def _describe(
    context: Context, operation: Operation, proposal: Proposal, request: MergeRequest
) -> None:
    job, merge = proposal.job, operation.merge
    assert merge
    operation.description = history.describe_merges([job.name], [dict(merge)])
    operation.entries = [OperationEntry.of(job)]
    operation.entries[0].to_remove = merge.whole and not (request.keep or job.scratch)
    if request.discard_other_attempts:
        operation.entries += map(OperationEntry.of, other_attempts(context, job))


def other_attempts(context: Context, job: JobRecord) -> list[JobRecord]:
    return [
        other
        for other in context.store.find(common_dir=job.common_dir, only_open=True, undecided=True)
        if job.attempt_group and other.attempt_group == job.attempt_group and other.id != job.id
    ]
