"""The operation log as people read it: in words, and with a batch as one operation.

Each job of a batch has a record of its own, whose id is the batch's, a dash, and more.
"""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from orchestrator.errors import readable
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Model
from orchestrator.jobs.store import repository_key
from orchestrator.wording import name_some

OperationKind = Literal["merge", "discard", "prune"]
Record = Mapping[str, Any]  # an operation as it is stored, with its `state`
IN_BATCH = "(id = ?1 OR id > ?1 || '-' AND id < ?1 || '.')"

_DONE = {"squash": "Squashed", "merge": "Merged", "apply": "Applied"}
_NAMED_JOBS = 10
_MOST_RECORDS = 300


class HistoryEntry(Model):
    operation_id: str
    kind: OperationKind
    job_ids: list[str]
    description: str
    created_at: datetime
    undone: bool


def new_operation_id(batch: str | None = None) -> str:
    return f"{batch}-{secrets.token_hex(3)}" if batch else secrets.token_hex(6)


def batch_of(operation_id: str) -> str:
    """Return the id of the operation's batch, or its own if it is in none."""
    return operation_id.partition("-")[0]


def describe_merges(names: Sequence[str], merges: Sequence[Record]) -> str:
    branches = name_some(dict.fromkeys(merge["branch"] for merge in merges))
    part = "" if all(merge["whole"] for merge in merges) else "part of "
    skipped = any(merge["skipped_checks"] for merge in merges)
    accepted = dict.fromkeys(code for merge in merges for code in merge.get("accepted", ()))
    return (
        f"{_DONE[merges[0]['strategy']]} {part}{name_some(names, _NAMED_JOBS)} into {branches}"
        + f", skipping {'their' if names[1:] else 'its'} checks" * skipped
        + "".join(f", accepting {code}" for code in accepted)
    )


def records(context: Context, condition: str, *values: str | int) -> Iterator[Record]:
    query = f"SELECT state, record FROM operations {condition}"
    for state, text in context.store.database.execute(query, values).fetchall():
        yield json.loads(text) | {"state": state}


def left_to_undo(context: Context, operation_id: str) -> HistoryEntry | None:
    """Return what an undo of this operation or batch would take back."""
    condition = f"WHERE {IN_BATCH} AND +state = 'done' ORDER BY sequence"
    found = list(records(context, condition, readable(operation_id)))
    return _entry(context, operation_id, found) if found else None


def latest_to_undo(context: Context) -> HistoryEntry | None:
    """Return what an undo with no id would take back."""
    found = next(_newest(context, "'done'", 1), None)
    return left_to_undo(context, batch_of(found["id"])) if found else None


def history(context: Context) -> list[HistoryEntry]:
    """Return this repository's latest operations, newest first."""
    batches: dict[tuple[str, bool], list[Record]] = {}
    for each in _newest(context, "'done', 'undone', 'expired'", _MOST_RECORDS):
        batches.setdefault((batch_of(each["id"]), each["state"] == "undone"), []).insert(0, each)
    return [_entry(context, batch, found) for (batch, _), found in batches.items()]


def _newest(context: Context, states: str, limit: int) -> Iterator[Record]:
    return records(
        context,
        f"INDEXED BY operations_by_repository WHERE repository = ? AND state IN ({states})"
        " ORDER BY sequence DESC LIMIT ?",
        repository_key(context.repository().common_dir),
        limit,
    )


def _entry(context: Context, operation_id: str, found: Sequence[Record]) -> HistoryEntry:
    first, description = found[0], found[0]["description"]
    if found[1:]:
        query, database = "SELECT name FROM jobs WHERE id = ?", context.store.database
        ids = (each["entries"][0]["job_id"] for each in found)
        names = [database.execute(query, (job_id,)).fetchone()[0] for job_id in ids]
        description = f"Discarded {name_some(names, _NAMED_JOBS)}"
        if first["merge"]:
            description = describe_merges(names, [each["merge"] for each in found])
    return HistoryEntry(
        operation_id=operation_id,
        kind=first["kind"],
        job_ids=[entry["job_id"] for each in found for entry in each["entries"]],
        description=description,
        created_at=first["created_at"],
        undone=first["state"] == "undone",
    )
