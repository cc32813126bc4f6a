"""Keeping a result about many jobs small. Each keeps a row, and the urgent ones their details."""

from typing import Any

from pydantic import BaseModel

from orchestrator.mcp.lean import lean
from orchestrator.mcp.results import as_json
from orchestrator.review.readiness import urgency
from orchestrator.review.results import Queued
from orchestrator.wording import shortened

MOST_BYTES = 20_000
_NOTE = "Details of some jobs were left out to fit. review_job has them."
# What a job's row keeps, from the fullest to the barest.
_ROWS = (
    ("id", "job_id", "name", "status", "review", "ready", "reasons", "error", "commit"),
    ("id", "job_id", "status", "ready", "reasons", "error", "commit"),
    ("id", "job_id", "status", "ready", "error", "commit"),
)
Data = dict[str, Any]


def fitted(result: BaseModel, *, is_lean: bool) -> Data:
    """Return the result as JSON data. With up to 100 jobs, it has at most `MOST_BYTES`."""
    data = lean(result) if is_lean else result.model_dump(mode="json")
    key = "results" if isinstance(result, Queued) else "jobs"
    if len(data.get(key, ())) < 2 or _size(data) <= MOST_BYTES:
        return data
    whole = data if is_lean else data | lean(result)
    if isinstance(result, Queued):
        ranks = [0 if each.error else 1 if each.warnings else 2 for each in result.results]
    else:
        ranks = [urgency(job) for job in vars(result)["jobs"]]
    for fields in _ROWS:
        small = whole | {key: [_row(each, fields) for each in whole[key]], "shortened": _NOTE}
        small |= {"reviews": {}} if "reviews" in whole else {}
        if _size(small) <= MOST_BYTES:
            break
    _add_details(small, whole, key, sorted(range(len(ranks)), key=ranks.__getitem__))
    return small


def _row(entry: Data, fields: tuple[str, ...]) -> Data:
    row = {name: entry[name] for name in fields if name in entry}
    if "error" in row:
        row["error"] = {"code": row["error"]["code"]}
    if "reasons" in row:
        row["reasons"] = [shortened(each, 60) for each in row["reasons"][:3]]
    return row


def _add_details(small: Data, whole: Data, key: str, order: list[int]) -> None:
    """Give jobs their whole entry and review again, in this order, as far as there is room."""
    room = MOST_BYTES - _size(small)
    for index in order:
        entry = whole[key][index]
        brief = whole.get("reviews", {}).get(entry.get("id"))
        review = {} if brief is None else {entry["id"]: brief}
        cost = _size(entry) - _size(small[key][index]) + _size(review)
        if cost <= room:
            small[key][index], room = entry, room - cost
            small.get("reviews", {}).update(review)


def _size(data: Data) -> int:
    return len(as_json(data).encode(errors="replace"))
