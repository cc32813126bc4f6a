"""A check that failed on what would land, though it passes on the job by itself.

The job's own results can't say so. The outcome that the merge's process left behind does.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.errors import NextStep, SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.verdict import trusted_trees
from orchestrator.review.proposal import Proposal


def failed_merge(context: Context, proposal: Proposal) -> SidebranchError | None:
    """The refusal of the latest merge that checked what `proposal` would land."""
    job = proposal.job
    if not job.check_commands or proposal.tree in trusted_trees(job):
        return None
    failures = [*_of_merges(context, proposal), *_of_queues(context, proposal)]
    if not failures:
        return None
    _, outcome = max(failures, key=lambda each: each[0])
    step = outcome.get("step")
    return SidebranchError(**outcome["error"], step=NextStep(step) if step else None)


def _outcomes(folder: Path, kind: str, mention: str) -> Iterator[tuple[float, Any]]:
    for path in folder.glob(f"{kind}-*"):
        with suppress(FileNotFoundError):  # it is renamed when its caller has been told
            if path.suffix in (".json", ".told") and mention.encode() in (
                data := path.read_bytes()
            ):
                yield path.stat().st_mtime, json.loads(data)


def _of_merges(context: Context, proposal: Proposal) -> Iterator[tuple[float, Any]]:
    job = proposal.job
    for time, outcome in _outcomes(context.home.job_files(job.id).root, "merge", proposal.tree):
        subject = outcome.get("failed_tree"), outcome.get("commands")
        if subject == (proposal.tree, job.commands_digest) and "error" in outcome:
            yield time, outcome


def _of_queues(context: Context, proposal: Proposal) -> Iterator[tuple[float, Any]]:
    """A queue names no tree. Its word holds until the job changes or the target gains a commit."""
    job, tip = proposal.job, proposal.target.tip
    state = [len(job.runs), job.lineage.head, job.commands_digest, job.last_operation_id]
    for time, outcome in _outcomes(context.home.root / "queues", "queue", job.id):
        own = outcome.get("result", {}).get(job.id, {})
        if tip and own.get("state") == state and own.get("error", {}).get("checks"):
            committed = job.repository.git.text("rev-list", "--timestamp", "-1", tip, "--")
            if int(committed.split()[0]) <= time:
                yield time, own
