"""A job's readable log, which stops growing at a limit."""

import os
from contextlib import suppress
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


def log_tail(path: Path, most_bytes: int, after: int = 0) -> str:
    """Return the end of the log, but nothing from before the offset `after`."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(after, os.fstat(file.fileno()).st_size - most_bytes))
        return file.read().decode(errors="replace")
    return ""
