"""Each ACP agent's command, folders and quirks."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from orchestrator.agents.acp.defaults import AcpAgent
from orchestrator.agents.base import AgentState, Request
from orchestrator.agents.events import Event, Journal
from orchestrator.agents.ledger import Tokens
from orchestrator.agents.own_folder import guard, home
from orchestrator.agents.stream import StreamReader


def _folder(env: Mapping[str, str], variable: str, in_home: str) -> Path:
    return Path(env.get(variable) or home(env) / in_home)


class OpenCode(AcpAgent):
    name = executable = "opencode"
    arguments = ("acp",)
    install_hint = "Install it with `npm install -g opencode-ai`."
    login = "Run `opencode auth login`, then follow up."
    usage_covers = "last_request"
    error_text = None
    fails_silently = False

    def state(self, env: Mapping[str, str]) -> AgentState:
        settings = _folder(env, "XDG_CONFIG_HOME", ".config") / "opencode"
        settings.mkdir(parents=True, exist_ok=True)
        # It exits if it can't make this file.
        with suppress(FileExistsError), open(settings / ".gitignore", "xb") as file:
            file.write(b"node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n")
        data = guard(
            _folder(env, "XDG_DATA_HOME", ".local/share") / "opencode",
            always=(),
            if_present=("bin",),
        )
        state = guard(
            _folder(env, "XDG_STATE_HOME", ".local/state") / "opencode", always=(), if_present=()
        )
        return AgentState(data.writable + state.writable, (*data.protected, settings))

    def environment(self, request: Request) -> dict[str, str | None]:
        # It serves its whole API on the loopback address, and by default to anybody.
        env: dict[str, str | None] = {"OPENCODE_SERVER_PASSWORD": os.urandom(16).hex()}
        if not (request.confined or request.access == "full"):  # by default, it never asks
            own = Event.parse(request.env.get("OPENCODE_PERMISSION", "").encode()).fields
            env["OPENCODE_PERMISSION"] = json.dumps(own | {"bash": "ask"})
        return env

    def status_of_error(self, request: Request, session_id: str) -> int | None:
        path = _folder(request.env, "XDG_DATA_HOME", ".local/share") / "opencode/opencode.db"
        if not path.is_file():
            return None
        query = (
            "SELECT CAST(json_extract(data, '$.error.data.statusCode') AS INTEGER) FROM message"
            " WHERE session_id = ? ORDER BY time_created DESC LIMIT 1"
        )
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database,
        ):
            # The job can write this file, and a view in the table's place might never end.
            database.set_progress_handler(lambda: 1, 1_000_000)
            return next((status for (status,) in database.execute(query, [session_id])), None)
        return None


class Copilot(AcpAgent):
    name = executable = "copilot"
    arguments = ("--acp", "--no-auto-update")
    install_hint = "Install it with `npm install -g @github/copilot`."
    login = "Run `copilot login`, then follow up."
    mode = "https://agentclientprotocol.com/protocol/session-modes#agent"
    model_flag, effort_flag = "--model", "--reasoning-effort"
    usage_covers = "process"
    error_text, notice_text = "Error: ", "(Info|Warning): "
    fails_silently = False

    def state(self, env: Mapping[str, str]) -> AgentState:
        return guard(
            _folder(env, "COPILOT_HOME", ".copilot"),
            always=(
                *("settings.json", "agents/", "extensions/", "hooks/", "installed-plugins/"),
                *("lsp-config.json", "mcp-config.json", "skills/"),
            ),
            if_present=("copilot-instructions.md", "permissions-config.json", "pkg"),
        )


class Qwen(AcpAgent):
    name = executable = "qwen"
    arguments = ("--acp",)
    install_hint = "Install it with `npm install -g @qwen-code/qwen-code`."
    login = "Run `qwen` and log in with /auth, then follow up."
    model_flag = "--model"
    error_text = None
    fails_silently = False

    def state(self, env: Mapping[str, str]) -> AgentState:
        return guard(
            _folder(env, "QWEN_HOME", ".qwen"),
            always=("settings.json", "agents/", "commands/", "extensions/", "skills/"),
            if_present=(".env", "QWEN.md", "hooks", "trustedFolders.json"),
        )


class Kimi(AcpAgent):
    name = executable = "kimi"
    arguments = ("acp",)
    install_hint = "Install it with `npm install -g @moonshot-ai/kimi-code`."
    login = "Run `kimi login`, then follow up."
    error_text = None

    def state(self, env: Mapping[str, str]) -> AgentState:
        return guard(
            _folder(env, "KIMI_CODE_HOME", ".kimi-code"),
            always=("config.toml", "mcp.json", "agents/", "plugins/", "skills/"),
            if_present=("AGENTS.md", "bin", "hooks"),
        )

    def journal(self, request: Request, session_id: str) -> Journal:
        sessions = _folder(request.env, "KIMI_CODE_HOME", ".kimi-code") / "sessions"
        return Journal(sessions, f"*/{session_id}/agents/main/wire.jsonl")

    def read_journal(self, journal: Journal, reader: StreamReader, since_ms: float) -> None:
        for event in journal.new_events():
            if event.count("time") < since_ms:
                continue
            if event.text("type") == "usage.record":
                keys = ("inputOther", "inputCacheCreation", "inputCacheRead", "output")
                fresh, written, read, output = map(event["usage"].count, keys)
                tokens = Tokens(fresh + written + read, read, output)
                reader.ledger.add(reader.model, tokens, one_request=True)
            elif event.text("type") == "turn.ended" and event.text("reason") == "failed":
                error = event["error"]
                reader.fail(error.text("message"), error["details"].count("statusCode") or None)


ACP_AGENTS: tuple[AcpAgent, ...] = (OpenCode(), Copilot(), Qwen(), Kimi())


def own_acp_agent(name: str, command: Sequence[str]) -> AcpAgent:
    """Under the name of one of ours, it keeps that one's folders and quirks."""
    agent = {each.name: type(each) for each in ACP_AGENTS}.get(name, AcpAgent)()
    agent.name = name
    agent.executable, agent.arguments = command[0], tuple(command[1:])
    agent.install_hint = f"Install it, or fix agents.{name}.acp in the user's config."
    return agent
