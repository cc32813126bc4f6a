"""Where logs and exported files go, which the user may have put inside a repository."""

import os
from pathlib import Path

from orchestrator.jobs.home import Home, write_private
from sandbox.git.repository import find_repository
from sandbox.system.locks import locked

_PATTERNS = """\
# sidebranch's logs and exported files
mcp-????-??-??.jsonl
codex-status-*-????????.json*
codex-content-*-????????.json*
gemini-status-*-????????.json*
gemini-content-*-????????.json*
"""
_OWN_FOLDER = f"{_PATTERNS}/.gitignore\n"


def _folder_from(variable: str) -> Path | None:
    text = os.environ.get(variable, "").strip()
    return Path(text).expanduser().absolute() if text else None


def runtime_folder(home: Home) -> Path:
    return _folder_from("MCP_RUNTIME_DIR") or home.root


def log_folder(home: Home) -> Path:
    return _folder_from("MCP_LOG_DIR") or runtime_folder(home) / "logs"


def make_ignored_folder(folder: Path) -> None:
    """Create the folder for its owner alone, and hide our files in it from git."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)
    with locked(folder):
        ignore = folder / ".gitignore"
        if not any(folder.iterdir()):
            write_private(ignore, _OWN_FOLDER)
        elif not (ignore.is_file() and ignore.read_bytes() == _OWN_FOLDER.encode()):
            _exclude_in_repository(folder)


def _exclude_in_repository(folder: Path) -> None:
    """Add our patterns to `info/exclude`, since the folder's .gitignore is the user's."""
    if repository := find_repository(folder):
        exclude = repository.common_dir / "info/exclude"
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a+b") as file:
            file.seek(0)
            if _PATTERNS.encode() not in file.read():
                file.write(b"\n" + _PATTERNS.encode())
