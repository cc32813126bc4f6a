"""Answers about a job that cost many runs of git, kept on disk with a hash of what they rest on."""

import hashlib
import json
from contextlib import suppress

from orchestrator.jobs.home import Home
from sandbox.system.paths import write_atomically


class Memo:
    """The latest answer to one question about one job. It holds while `facts` are the same."""

    def __init__(self, home: Home, job_id: str, question: str, *facts: object) -> None:
        self._path = home.job_files(job_id).root / f"{question}.json"
        self._key = hashlib.sha256(ascii(facts).encode()).hexdigest()

    def recall(self) -> list[str] | None:
        with suppress(OSError, ValueError):
            answer: list[str] | None = json.loads(self._path.read_bytes()).get(self._key)
            return answer
        return None

    def keep(self, answer: list[str]) -> None:
        with suppress(OSError):  # the disk is full, or the job was purged
            write_atomically(self._path, json.dumps({self._key: answer}).encode())
