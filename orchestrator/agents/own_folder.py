"""A CLI's own folder: it writes its login and conversations there, beside its settings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.agents.base import AgentState

# What a file holds when it is made, where the CLI would not take an empty one.
_EMPTY = {"mcp-config.json": '{"mcpServers": {}}\n', "lsp-config.json": '{"lspServers": {}}\n'}


def home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def guard(folder: Path, *, always: Iterable[str], if_present: Iterable[str]) -> AgentState:
    """Make `folder` writable but for the entries named.

    A mount can't forbid creating a file, so the `always` entries are made, empty, where missing:
    they are those from which the CLI would later run commands, unconfined. Folders end in "/".
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    protected = [folder / name for name in if_present]
    for name in always:
        path = folder / name
        protected.append(path)
        with suppress(FileExistsError):
            if name.endswith("/"):
                path.mkdir()
            else:
                with path.open("x", encoding="utf-8") as file:
                    file.write(_EMPTY.get(name, "{}\n" if name.endswith(".json") else ""))
    return AgentState((folder,), tuple(path for path in protected if path.exists()))
