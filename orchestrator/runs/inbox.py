"""Messages for a job that has not settled. Each is a file that stays; the record says which
have been taken. The runner closes the inbox only while none waits, so none arrives unnoticed."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from orchestrator.jobs.home import JobFiles, write_private
from orchestrator.jobs.records import JobRecord
from sandbox.system.locks import locked
from sandbox.system.paths import sync

Delivery = Literal["steer", "queue"]


@dataclass(frozen=True)
class Message:
    text: str
    timeout_seconds: float | None = None


class Inbox:
    """A job's folder of messages, each named NUMBER.steer or NUMBER.queue."""

    def __init__(self, files: JobFiles) -> None:
        self._folder = files.root / "inbox"
        self._state = self._folder / "state"

    @property
    def exists(self) -> bool:
        """True if the job has an inbox. A job on a worker has none."""
        return self._state.exists()

    def open(self) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        write_private(self._state, "open")

    def close(self, *, unless_waiting_for: JobRecord | None = None) -> bool:
        if self.exists:
            with locked(self._folder):
                if unless_waiting_for and self.waiting(unless_waiting_for):
                    return False
                os.truncate(self._state, 0)  # which a full disk allows
        return True

    def post(self, message: Message, delivery: Delivery) -> bool:
        """Store the message, or return False if the job is about to settle."""
        with locked(self._folder):
            if not self._state.stat().st_size:
                return False
            write_private(draft := self._folder / "draft", json.dumps(asdict(message)))
            sync([draft])
            draft.rename(self._folder / f"{len(self._names())}.{delivery}")
            sync([self._folder])
        return True

    def waiting(self, job: JobRecord, delivery: Delivery | Literal[""] = "") -> list[str]:
        names = (name for name in self._names() if name not in job.messages_taken)
        return [name for name in names if name.endswith(delivery)]

    def read(self, name: str) -> Message:
        return Message(**json.loads((self._folder / name).read_bytes()))

    def _names(self) -> list[str]:
        try:
            names = [name for name in os.listdir(self._folder) if name[0].isdigit()]
        except FileNotFoundError:
            return []
        return sorted(names, key=lambda name: int(Path(name).stem))
