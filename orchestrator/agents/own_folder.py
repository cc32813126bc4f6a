"""A CLI's own folder: it writes its login and conversations there, beside its settings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.agents.base import AgentState

# What a file holds when it is made, where the CLI would not take an empty one.
_EMPTY = {"mcp-config.json": '{"mcpServers": {}}\n', "lsp-config.json": '{"lspServers": {}}\n'}


def cli_folder(env: Mapping[str, str], variable: str, in_home: str = "") -> Path:
    """Return the folder that `variable` names, or else `in_home` below the home folder."""
    return Path(env.get(variable) or Path(env.get("HOME") or Path.home(), in_home))


def protect_settings(
    folder: Path, *, always: Iterable[str] = (), if_present: Iterable[str] = ()
) -> AgentState:
    """Return a state in which `folder` is writable, except for the named entries.

    The CLI later runs commands from the `always` entries, unconfined. A mount can't forbid creating
    a file, so missing ones are created empty. A folder's name ends in "/".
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
