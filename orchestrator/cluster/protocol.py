"""The messages that pass through Temporal: ids, counts and a key. All else travels through git.

Callers and workers of different releases meet here, so add fields only, each with a default.
"""

import base64
import hashlib
import json
import re
from dataclasses import asdict, dataclass

from cryptography.fernet import Fernet

WORKFLOW = "sidebranch.job"
ACTIVITY = "sidebranch.run"
STOP_SIGNAL = "stop"
BUSY = "WorkerBusy"
MOST_TRIES = 3


@dataclass(frozen=True)
class Ticket:
    """A workflow's input: the run that was asked for, the request's commit, and its key."""

    job_id: str
    turn: int
    request: str
    heartbeat_seconds: float
    key: str = ""


@dataclass(frozen=True)
class WorkflowResult:
    """A workflow's output. `result` is a ref's name, or None if the job ended without one."""

    result: str | None
    lost_tries: int = 0
    fault: str = ""


@dataclass(frozen=True)
class Progress:
    """A heartbeat: the end of the log, which is `log_bytes` long. `log` is Latin-1, for JSON."""

    try_id: str
    log: str
    log_bytes: int
    cost_usd: float | None

    # Temporal copies a lost worker's last heartbeat into its history, and a log may show code.
    def sealed(self, key: str) -> str:
        return Fernet(key).encrypt(json.dumps(asdict(self)).encode()).decode()

    @classmethod
    def opened(cls, token: str, key: str) -> "Progress":
        fields = json.loads(Fernet(key).decrypt(token))
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__})


def new_log_key() -> str:
    return Fernet.generate_key().decode()


def parcel_key(log_key: str) -> str:
    """Return the key of a turn's parcels. Temporal sees it, and can't get the log's key from it."""
    return base64.urlsafe_b64encode(hashlib.sha256(log_key.encode()).digest()).decode()


def repository_id(url: str) -> str:
    """Hash a URL without its password, alike for a repository's ssh and https addresses."""
    place = re.sub(r"^(\w[\w+]*://)?([^/]*@)?", "", url.strip())
    place = re.sub(r"^([^/:]+):(\d+/)?/?", r"\1/", place).rstrip("/").removesuffix(".git")
    return hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]


def queue_for(task_queue: str, url: str, agent: str) -> str:
    """Return the task queue of the workers that accept this repository and have this agent."""
    return f"{task_queue}/{repository_id(url)}/{agent}"
