"""A job's readable log, which stops growing at a limit."""

import os
from pathlib import Path

from orchestrator.jobs.home import private

_MOST_BYTES = 16 << 20


def append_activity(path: Path, text: str) -> None:
    with open(path, "ab", opener=private) as file:
        room = _MOST_BYTES - os.fstat(file.fileno()).st_size
        if room > 0:
            data = text.encode(errors="replace")
            full = b"\n[The log is at its limit of 16 MiB. The job goes on.]\n"
            file.write(data if len(data) < room else data[:room] + full)


def last_line(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 300))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2]
