"""What was decided about a job, as the operation log has it."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from sandbox.overlay.lineage import Lineage


class Landing(NamedTuple):
    """An apply makes no `commit`."""

    branch: str | None
    commit: str | None
    change: Lineage


class Undoable(NamedTuple):
    id: str
    kind: str
    description: str
    jobs: int


def _operations(context: Context, job: JobRecord) -> Iterator[tuple[str, Any, Any]]:
    """Newest first: the state and record of each, and the job's entry in it."""
    operation_id, query = job.last_operation_id, "SELECT state, record FROM operations WHERE id = ?"
    while operation_id and (
        row := context.store.database.execute(query, (operation_id,)).fetchone()
    ):
        operation = json.loads(row[1])
        entry: Any = next((each for each in operation["entries"] if each["job_id"] == job.id), {})
        yield row[0], operation, entry
        operation_id = entry.get("previous_operation_id")


def landing_of(context: Context, job: JobRecord) -> Landing | None:
    if job.review not in ("merged", "applied"):
        return None
    for _, operation, entry in _operations(
        context, job
    ):  # it may have been kept, and removed later
        before, merge = entry.get("lineage", {}), operation.get("merge") or {}
        if before.get("base") != before.get("head"):
            change = Lineage(before["base"], before["head"])
            if merge.get("old") and merge.get("commit"):
                change = Lineage(merge["old"], merge["commit"])
            return Landing(merge.get("branch"), merge.get("commit"), change)
    return None


def undoable(context: Context, job: JobRecord) -> Undoable | None:
    """The operation that decided the job, for as long as it can be undone."""
    for state, operation, _ in islice(_operations(context, job), 1):
        if state == "done" and job.review in ("merged", "applied", "discarded"):
            jobs = len(operation["entries"])
            return Undoable(operation["id"], operation["kind"], operation["description"], jobs)
    return None
