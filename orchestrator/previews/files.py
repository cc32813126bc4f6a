"""What is known of a job's preview. Its process holds a lock for as long as it lives."""

from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.jobs.home import Home, write_private
from orchestrator.jobs.models import Model
from sandbox.system.locks import is_held


class Preview(Model):
    """It shows the files of `tree`. Once it has ended or failed, `ending` says why."""

    job_id: str
    phase: Literal["starting", "running", "ended", "failed"]
    command: str
    tree: str
    url: str | None = None
    ending: str | None = None

    @property
    def is_alive(self) -> bool:
        return self.phase in ("starting", "running")


class PreviewFiles(NamedTuple):
    root: Path

    @classmethod
    def of(cls, home: Home, job_id: str) -> "PreviewFiles":
        return cls(home.job_files(job_id).root / "preview")

    @property
    def lock(self) -> Path:
        return self.root / "process.lock"

    @property
    def stop(self) -> Path:
        return self.lock.with_suffix(".stop")

    @property
    def output(self) -> Path:
        return self.root / "output.log"

    def read(self) -> Preview | None:
        is_alive = is_held(self.lock)  # first, as the process tells its end before it lets go
        try:
            preview = Preview.model_validate_json((self.root / "state.json").read_bytes())
        except FileNotFoundError:
            return None
        if preview.is_alive and not (is_alive or is_held(self.lock)):
            preview.phase, preview.url, preview.ending = "failed", None, "Its process was killed."
        return preview

    def write(self, preview: Preview) -> None:
        write_private(draft := self.root / "state.draft", preview.model_dump_json())
        draft.replace(self.root / "state.json")
