"""The text of a notification. A detached process delivers it, so that no job waits."""

import json
from typing import Any

from orchestrator.jobs.commit_message import private_files
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Job
from orchestrator.jobs.records import JobRecord
from orchestrator.reports.listeners import SETTLED, post
from orchestrator.wording import plural
from sandbox.git.secrets import PrivateFiles, without_secrets
from sandbox.system.process import spawn_detached

_ENDINGS = {
    "completed": "finished in",
    "failed": "failed after",
    "timeout": "timed out after",
    "killed": "was stopped after",
    "interrupted": "was interrupted after",
}
_LANDINGS: dict[str | None, str] = {"merged": ", and landed", "pending": ", but did not land"}


def _spoken_duration(milliseconds: int) -> str:
    seconds = max(1, round(milliseconds / 1000))
    if seconds < 60:
        return plural(seconds, "second")
    hours, minutes = divmod(round(seconds / 60), 60)
    parts = [(hours, "hour"), (minutes, "minute")]
    return " and ".join(plural(number, unit) for number, unit in parts if number)


def spoken_line(job: Job) -> str:
    ending = _ENDINGS[job.status]
    if job.question:
        return f"{job.name} asks a question"
    if job.error and job.error.code == "DEPENDENCY_FAILED":
        return f"{job.name} is held back by another job"
    if job.duration_ms is None:
        return f"{job.name} {ending.rpartition(' ')[0]} before it began"
    checks = ", but its checks failed" if job.checks_passed is False else ""
    landing = _LANDINGS.get(job.review, "") if job.auto_merge and job.status == "completed" else ""
    return f"{job.name} {ending} {_spoken_duration(job.duration_ms)}{checks or landing}"


def settled_event(job: Job) -> dict[str, Any]:
    return job.model_dump(mode="json") | {"spoken": spoken_line(job)}


def _judged(context: Context, job: JobRecord, *, listed: bool = False) -> Job:
    from orchestrator.review.triage import Triage

    return Triage(context).readiness(job.id).shown(job, listed=listed)


def notify_listeners(context: Context, job: JobRecord) -> None:
    if job.settled:
        post(context.home, SETTLED, lambda: _judged(context, job).model_dump(mode="json"))


def _masked(value: Any, private: PrivateFiles) -> Any:
    """Return a JSON value without the secrets in its texts, since it may leave the machine."""
    if isinstance(value, dict):
        return {key: _masked(each, private) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, private) for each in value]
    return without_secrets(value, private) if isinstance(value, str) else value


def notify(context: Context, job: JobRecord) -> None:
    if not job.settled:
        return
    receivers = context.settings.notify.model_dump()
    if any(receivers.values()):
        event = settled_event(_judged(context, job, listed=True))
        order = {**receivers, "event": _masked(event, private_files(job))}
        root = str(context.home.root)
        spawn_detached("orchestrator.reports.delivery", root, stdin=json.dumps(order).encode())
