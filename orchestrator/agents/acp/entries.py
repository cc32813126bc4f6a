"""The command, folders and quirks of each ACP agent."""

import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from orchestrator.agents.base import (
    Agent,
    AgentState,
    Invocation,
    Report,
    Request,
    StartProcess,
    option,
)
from orchestrator.agents.events import JsonObject, SessionFile
from orchestrator.agents.own_folder import cli_folder, protect_settings
from orchestrator.agents.stream import StreamReader
from orchestrator.agents.usage import Tokens


class AcpAgent(Agent):
    """An agent that speaks ACP. The defaults suit one whose quirks are unknown."""

    enforces_read = False  # a mode, or an answer to a question, is no guard
    arguments: tuple[str, ...]
    login_hint = "Run its CLI yourself and log in, then follow up."
    mode = "default"
    """The mode in which the agent asks before it acts. It is selected if the agent offers it."""
    model_flag: str | None = None
    effort_flag: str | None = None
    """The flags, if the agent takes these on its command line instead of as session options."""
    usage_covers: Literal["session", "process", "turn", "last_request"] = "session"
    """What the tokens in a prompt's result count. The protocol says the session."""
    error_text: str | None = (
        r"(Error: |API Error: |unexpected status |exceeded retry).{0,60}\b[45]\d\d\b"
    )
    """Matches a final text that is the agent's error message, not the model's answer."""
    notice_text: str | None = None
    fails_silently = True
    """Whether a turn that ends with no text has failed."""

    def environment(self, request: Request) -> dict[str, str | None]:
        return {}

    def session_file(self, request: Request, session_id: str) -> SessionFile | None:
        """Return the session file, if the agent reports tokens and failures only there."""
        return None

    def read_session_file(
        self, session_file: SessionFile, reader: StreamReader, since_ms: float
    ) -> None:
        """Pass the session file's new tokens and failures to the reader."""

    def status_of_error(self, request: Request, session_id: str) -> int | None:
        """Look up the provider's HTTP status, if the agent's errors leave it out."""
        return None

    def invocation(self, request: Request) -> Invocation:
        flags = {self.model_flag: request.model, self.effort_flag: request.reasoning_effort}
        options = [each for flag, value in flags.items() if flag for each in option(flag, value)]
        argv = [self.executable, *self.arguments, *options]
        return Invocation(argv, env=self.environment(request))

    def reader(self, request: Request) -> StreamReader:
        from orchestrator.agents.acp.updates import SessionReader

        return SessionReader(self, request)

    def take_turn(self, request: Request, start: StartProcess) -> Report:
        from orchestrator.agents.acp.client import take_turn

        return take_turn(self, request, start)


class OpenCode(AcpAgent):
    name = executable = "opencode"
    arguments = ("acp",)
    install_hint = "Install it with `npm install -g opencode-ai`."
    login_hint = "Run `opencode auth login`, then follow up."
    usage_covers = "last_request"
    error_text = None
    fails_silently = False

    def state(self, env: Mapping[str, str]) -> AgentState:
        settings = cli_folder(env, "XDG_CONFIG_HOME", ".config") / "opencode"
        settings.mkdir(parents=True, exist_ok=True)
        # It exits if it can't make this file.
        with suppress(FileExistsError), open(settings / ".gitignore", "xb") as file:
            file.write(b"node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n")
        share = cli_folder(env, "XDG_DATA_HOME", ".local/share")
        data = protect_settings(share / "opencode", if_present=("bin",))
        state = protect_settings(cli_folder(env, "XDG_STATE_HOME", ".local/state") / "opencode")
        return AgentState(data.writable + state.writable, (*data.protected, settings))

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        return list(cli_folder(env, "XDG_DATA_HOME", ".local/share").glob("opencode/*auth.json"))

    def environment(self, request: Request) -> dict[str, str | None]:
        # It serves its whole API on the loopback address, and by default to anybody.
        env: dict[str, str | None] = {"OPENCODE_SERVER_PASSWORD": os.urandom(16).hex()}
        if not (request.confined or request.access == "full"):  # by default, it never asks
            own = JsonObject.parse(request.env.get("OPENCODE_PERMISSION", "").encode()).fields
            env["OPENCODE_PERMISSION"] = json.dumps(own | {"bash": "ask"})
        return env

    def status_of_error(self, request: Request, session_id: str) -> int | None:
        path = cli_folder(request.env, "XDG_DATA_HOME", ".local/share") / "opencode/opencode.db"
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
    login_hint = "Run `copilot login`, then follow up."
    mode = "https://agentclientprotocol.com/protocol/session-modes#agent"
    model_flag, effort_flag = "--model", "--reasoning-effort"
    usage_covers = "process"
    error_text, notice_text = "Error: ", "(Info|Warning): "
    fails_silently = False

    def state(self, env: Mapping[str, str]) -> AgentState:
        return protect_settings(
            cli_folder(env, "COPILOT_HOME", ".copilot"),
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
    login_hint = "Run `qwen` and log in with /auth, then follow up."
    model_flag = "--model"
    error_text = None
    fails_silently = False
    instruction_files = ("QWEN.md", "AGENTS.md")
    login_keys = ("expiry_date",)

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        return [cli_folder(env, "QWEN_HOME", ".qwen") / "oauth_creds.json"]

    def state(self, env: Mapping[str, str]) -> AgentState:
        return protect_settings(
            cli_folder(env, "QWEN_HOME", ".qwen"),
            always=("settings.json", "agents/", "commands/", "extensions/", "skills/"),
            if_present=(".env", "QWEN.md", "hooks", "trustedFolders.json"),
        )


class Kimi(AcpAgent):
    name = executable = "kimi"
    arguments = ("acp",)
    install_hint = "Install it with `npm install -g @moonshot-ai/kimi-code`."
    login_hint = "Run `kimi login`, then follow up."
    error_text = None

    def state(self, env: Mapping[str, str]) -> AgentState:
        return protect_settings(
            cli_folder(env, "KIMI_CODE_HOME", ".kimi-code"),
            always=("config.toml", "mcp.json", "agents/", "plugins/", "skills/"),
            if_present=("AGENTS.md", "bin", "hooks"),
        )

    def login_files(self, env: Mapping[str, str]) -> list[Path]:
        return [cli_folder(env, "KIMI_CODE_HOME", ".kimi-code") / "credentials"]

    def session_file(self, request: Request, session_id: str) -> SessionFile:
        sessions = cli_folder(request.env, "KIMI_CODE_HOME", ".kimi-code") / "sessions"
        return SessionFile(sessions, f"*/{session_id}/agents/main/wire.jsonl")

    def read_session_file(
        self, session_file: SessionFile, reader: StreamReader, since_ms: float
    ) -> None:
        for event in session_file.new_events():
            if event.count("time") < since_ms:
                continue
            if event.text("type") == "usage.record":
                keys = ("inputOther", "inputCacheCreation", "inputCacheRead", "output")
                fresh, written, read, output = map(event["usage"].count, keys)
                tokens = Tokens(fresh + written + read, read, output)
                reader.meter.add(reader.model, tokens, one_request=True)
            elif event.text("type") == "turn.ended" and event.text("reason") == "failed":
                error = event["error"]
                reader.fail(error.text("message"), error["details"].count("statusCode") or None)


ACP_AGENTS: tuple[AcpAgent, ...] = (OpenCode(), Copilot(), Qwen(), Kimi())


def configured_acp_agent(name: str, command: Sequence[str]) -> AcpAgent:
    """Return an agent from the config. With a built-in name, it keeps that agent's quirks."""
    agent = {each.name: type(each) for each in ACP_AGENTS}.get(name, AcpAgent)()
    agent.name = name
    agent.executable, agent.arguments = command[0], tuple(command[1:])
    agent.install_hint = f"Install it, or fix agents.{name}.acp in the user's config."
    return agent
