"""The commits that a merge lands."""

from orchestrator.jobs.context import Context
from orchestrator.jobs.requests import MergeRequest
from orchestrator.review.proposal import Proposal
from orchestrator.review.stack import Stack
from orchestrator.review.users_commits import as_users_commits, message_to_land
from sandbox.git.restack import rewrite
from sandbox.git.three_way import merge_branches, with_paths_from
from sandbox.overlay.lineage import has_overlay


def make_commits(context: Context, stack: Stack) -> list[str]:
    """One for each job, each on the one before. An apply makes none."""
    commits: list[str] = []
    for proposal in stack.proposals if stack.request.strategy != "apply" else ():
        start = commits[-1] if commits else stack.target.start
        commits.append(_make_commit(context, proposal, stack.request, start))
    return commits


def _make_commit(
    context: Context, proposal: Proposal, request: MergeRequest, start: str | None
) -> str:
    job = proposal.job
    assert proposal.author
    message = message_to_land(context, job, request.message)
    parents = [start] if start else []
    if start and request.strategy == "merge":
        parents.append(
            as_users_commits(job, proposal.author, _jobs_commits(proposal, start), start)
        )
    return proposal.author.commit(proposal.tree, parents, message)


def _jobs_commits(proposal: Proposal, start: str) -> str:
    """Its head, or a copy on `start` where its history holds more than what is to land."""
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
