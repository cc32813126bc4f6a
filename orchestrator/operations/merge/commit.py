"""The commit that a merge lands, and its message."""

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.requests import MergeRequest
from orchestrator.jobs.workspace import subject_of
from orchestrator.review.proposal import Proposal
from orchestrator.review.stack import Stack
from sandbox.git.restack import rewrite
from sandbox.git.three_way import merge_branches, with_paths_from
from sandbox.overlay.lineage import OVERLAY_MESSAGE

_PROMPT_BYTES = 10_000


def _log(job: JobRecord, *arguments: str) -> list[str]:
    options = ("--no-commit-header", "--encoding=UTF-8", "--format=%s")
    return job.repository.git.text("rev-list", *options, *arguments, "--").splitlines()


def _prompt_subject(context: Context, job: JobRecord, run: int) -> str:
    try:
        with context.home.job_files(job.id).prompt(run).open("rb") as file:
            return subject_of(file.read(_PROMPT_BYTES).decode(errors="replace"))
    except FileNotFoundError:
        return subject_of(job.prompt)


def default_message(context: Context, job: JobRecord) -> str:
    """The subject of the agent's only commit, else the first line of what it was asked."""
    asked = [_prompt_subject(context, job, run) for run in range(len(job.runs))]
    subjects = _log(job, "--no-merges", f"{job.lineage.base}..{job.lineage.head}")
    # What an agent leaves uncommitted, we commit under its prompt.
    ours = {*asked, OVERLAY_MESSAGE, "Fix the failing checks", ""}
    ours.add("Mend the failing checks")  # in jobs of format 1
    own = [subject for subject in subjects if subject not in ours]
    if len(own) == 1:
        return own[0]
    heads = [run.head_commit for run in job.runs[:-1]]
    merged = [index for index, head in enumerate(heads) if head == job.lineage.base]
    has_landed = merged and job.last_operation_id
    return asked[merged[-1] + 1 if has_landed else 0] or job.name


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
    message = (request.message or "").strip() or default_message(context, job)
    if context.settings.commit_trailers:
        message += f"\n\nSidebranch-Job: {job.id}\nSidebranch-Agent: {job.run.agent}"
    parents = [start] if start else []
    if start and request.strategy == "merge":
        parents.append(_jobs_commits(proposal, start))
    return proposal.author.commit(proposal.tree, parents, message)


def _jobs_commits(proposal: Proposal, start: str) -> str:
    """Its head, or a copy on `start` where its history holds more than what is to land."""
    job, chosen = proposal.job, proposal.chosen
    repository, base, head = job.repository, job.lineage.base, job.lineage.head
    is_clean = chosen is None and repository.is_ancestor(base, start)
    if is_clean and OVERLAY_MESSAGE not in _log(job, f"{start}..{head}"):
        return head

    def moved(tree: str) -> str | None:
        if chosen is not None:
            tree = with_paths_from(repository, base, tree, chosen)
        merged = merge_branches(repository, base, start, tree)
        return None if merged.conflicts else merged.tree

    return rewrite(repository, head, since=base, onto=start, new_tree=moved)
