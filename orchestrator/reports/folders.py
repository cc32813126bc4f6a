"""Where logs and exported files go, which the user may have put inside a repository."""

import os
from contextlib import suppress
from pathlib import Path

from orchestrator.jobs.home import Home, private

# By name, not `*`: the folder may be one in which the user keeps files too.
_IGNORED = "/.gitignore\n/mcp-*.jsonl\n/*-status-*.json*\n/*-content-*.json*\n"


def _chosen(variable: str) -> Path | None:
    text = os.environ.get(variable, "").strip()
    return Path(text).expanduser().absolute() if text else None


def runtime_folder(home: Home) -> Path:
    return _chosen("MCP_RUNTIME_DIR") or home.root


def log_folder(home: Home) -> Path:
    return _chosen("MCP_LOG_DIR") or runtime_folder(home) / "logs"


def prepare(folder: Path) -> None:
    """Make the folder, for its owner alone, and hide our files in it from git."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)
    with (
        suppress(FileExistsError),
        open(folder / ".gitignore", "x", encoding="utf-8", opener=private) as file,
    ):
        file.write(_IGNORED)
