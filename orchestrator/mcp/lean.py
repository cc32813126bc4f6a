"""Results with only what the caller's next decision needs. `review_job` has the rest."""

from typing import Any

from pydantic import BaseModel

from orchestrator.jobs.models import Job, JobPage
from orchestrator.review.results import (
    Checked,
    Comparison,
    Discarded,
    FileChange,
    Merged,
    Pruned,
    Ran,
    Review,
)

_ALWAYS = {"id", "name", "status", "review", "error", "warnings", "cost_usd"}
_ALWAYS |= {"checks_passed", "verdict", "pr_url", "reasons"}
_AFTER_A_RUN = {"summary", "question", "answer"}
_WHILE_UNDECIDED = {"head_commit", "files_changed", "commit_message", "ready"}
_BY_RESULT = {
    Comparison: {"agent", "model", "insertions", "deletions", "duration_ms"},
    JobPage: {"agent", "repo"},
}
_WITH_NO_RUN = (Merged, Discarded, Pruned, Checked, Ran)  # the agent has said nothing new


def lean(result: BaseModel) -> dict[str, Any]:
    """Return a result as JSON data, without its empty fields and most fields of its jobs."""
    if isinstance(result, Review):
        return result.model_dump(mode="json")
    wanted = _ALWAYS | _BY_RESULT.get(type(result), set())
    return _fields(result, wanted if isinstance(result, _WITH_NO_RUN) else wanted | _AFTER_A_RUN)


def _fields(model: BaseModel, job_fields: set[str]) -> dict[str, Any]:
    if isinstance(model, Job):
        return _job(model, job_fields)
    shown = model.model_dump(mode="json", exclude_none=True)
    for name in shown:
        value = getattr(model, name)
        if isinstance(value, BaseModel):
            shown[name] = _fields(value, job_fields)
        elif isinstance(value, list) and all(isinstance(each, Job | FileChange) for each in value):
            shown[name] = [_fields(each, job_fields) for each in value]
        elif isinstance(value, dict) and all(isinstance(v, BaseModel) for v in value.values()):
            shown[name] = {key: _fields(each, job_fields) for key, each in value.items()}
    if isinstance(model, FileChange):
        return {name: value for name, value in shown.items() if value}
    return {name: value for name, value in shown.items() if value not in (None, "", [], {})}


def _job(job: Job, wanted: set[str]) -> dict[str, Any]:
    extra = _WHILE_UNDECIDED if job.review in ("pending", "published") else set()
    shown = job.model_dump(mode="json", include=wanted | extra)
    shown["checks"] = [each.model_dump() for each in job.checks if not each.passed]
    if extra and job.checks_passed:
        shown["evidence"] = job.evidence.model_dump(mode="json", exclude_defaults=True)
    return {
        name: value
        for name, value in shown.items()
        if value is not None and (name == "answer" or value not in ("", [], {}))
    }
