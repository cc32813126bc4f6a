"""The ACP client: JSON-RPC with one message a line. The SDK would cost each job 18 MB."""

import base64
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.agents.acp.entries import AcpAgent
from orchestrator.agents.acp.updates import EDITS, AcpToolCall, SessionReader
from orchestrator.agents.base import Failure, Process, Report, Request, StartProcess
from orchestrator.agents.events import JsonObject
from orchestrator.wording import name_some

_VERSION = 1
_LOGIN_NEEDED, _UNKNOWN_METHOD = -32000, -32601
_READ_KINDS = ("read", "search", "think")
_IMAGE_CHUNK_BYTES = 3 << 16  # base64 pads nothing in a multiple of three
_LOGIN_SECONDS = 15  # after which it is waiting for a person
_MAX_NUDGES = 5
_NUDGE = "That was refused, as this job's access does not allow it. Go on without it."


class _TurnAborted(Exception):
    """The agent exited, or the turn can't go on. The reader holds the cause."""


class _RpcError(Exception):
    def __init__(self, error: JsonObject) -> None:
        code, data = error.fields.get("code"), error["data"]
        detail = data.text("details") or data.text("message") or data.text("errorKind")
        super().__init__(
            ": ".join(filter(None, [error.text("message"), detail or error.text("data")]))
        )
        is_status = isinstance(code, int) and 400 <= code < 600
        self.status = 401 if code == _LOGIN_NEEDED else code if is_status else None


def take_turn(agent: AcpAgent, request: Request, start: StartProcess) -> Report:
    reader = SessionReader(agent, request)
    with start(agent.invocation(request), reader) as process:
        _AcpClient(agent, request, process, reader).run()
    return reader.finish(process.exit_code, process.stderr_tail)


class _AcpClient:
    def __init__(
        self, agent: AcpAgent, request: Request, process: Process, reader: SessionReader
    ) -> None:
        self._agent, self._request, self._process, self._reader = agent, request, process, reader
        self._responses = self._read()
        self._last_id = 0
        self._session = request.conversation_id or ""
        self._is_cancelled = self._was_refused = False
        self._login_method = ""

    def run(self) -> None:
        try:
            self._converse()
        except _RpcError as refusal:
            status = refusal.status or self._agent.status_of_error(self._request, self._session)
            self._process.log([*filter(None, self._reader.end_message())])
            self._process.log(self._reader.fail(str(refusal), status))
        except _TurnAborted:
            pass
        self._process.wind_down = None
        self._process.send(None)
        self._process.expect_exit()
        for _ in self._responses:
            pass

    def _converse(self) -> None:
        # With no capability of ours, it uses its own tools, inside the job's confinement.
        hello = self._call("initialize", protocolVersion=_VERSION, clientCapabilities={})
        if hello.count("protocolVersion") != _VERSION:
            self._abort(f"It does not speak version {_VERSION} of the Agent Client Protocol.")
        capabilities, self._login_method = hello["agentCapabilities"], _login_method(hello)
        self._configure(self._open_session(capabilities))
        images = self._request.images if capabilities["promptCapabilities"].flag("image") else {}
        result = self._prompt(self._request.prompt, images)
        for _ in range(_MAX_NUDGES):  # a refusal ends some agents' turn, with the task undone
            if not self._was_refused or self._is_cancelled or str(self._reader.answer):
                break
            result = self._prompt(_NUDGE, {})
        stopped_by_us = self._was_refused or self._is_cancelled
        lines = self._reader.end_turn(result.text("stopReason"), stopped_by_us=stopped_by_us)
        self._process.log(filter(None, lines))

    def _open_session(self, capabilities: JsonObject) -> JsonObject:
        place = {"cwd": str(self._request.cwd), "mcpServers": []}
        if not self._session:
            session = self._call("session/new", **place)
            self._session = session.text("sessionId")
            self._reader.set_conversation(self._session)
            return session
        offered = {
            "session/resume": capabilities["sessionCapabilities"].has("resume"),
            "session/load": capabilities.flag("loadSession"),
        }
        for method in filter(offered.get, offered):
            with suppress(_RpcError):  # if the login is at fault, a new session will say so
                return self._call(method, sessionId=self._session, **place)
        message = f"{self._agent.name} no longer has this conversation."
        self._reader.known_failure = Failure("AGENT_FAILED", message, unknown_conversation=True)
        raise _TurnAborted

    def _configure(self, session: JsonObject) -> None:
        agent, request = self._agent, self._request
        options = _options(session)
        self._choose(options, "mode", agent.mode)
        model = request.model
        if model and not agent.model_flag and not self._choose(options, "model", model):
            offered = name_some(dict(_choices(options.get("model", JsonObject()))), 10)
            step = f"Name one of {offered}." if offered else "Leave the model out."
            self._abort(f"It offers no model {model}. {step}")
        if not model and (option := options.get("model")):
            current = option.text("currentValue")
            name = dict(_choices(option)).get(current, "")
            is_plain = current[:1].isalnum()  # else it is a token that only the agent knows
            self._reader.use_model(current if is_plain else name)
        effort = request.reasoning_effort
        if effort and not agent.effort_flag and not self._choose(options, "thought_level", effort):
            self._process.log([f"warning: {agent.name} offers no reasoning effort {effort} here"])

    def _choose(self, options: dict[str, JsonObject], category: str, wanted: str) -> bool:
        """Set an option to the choice with this value or name. Return False if none has it."""
        # A category is optional. But a value such as "default" does not make an option the mode.
        others = (each for each in options.values() if not each.has("category"))
        fitting = (each for each in others if category != "mode" and _value_of(each, wanted))
        option = options.get(category) or next(fitting, JsonObject())
        value = _value_of(option, wanted)
        if value is None or value == option.text("currentValue"):
            return value is not None
        if not option.has("id"):
            self._call(
                f"session/set_{category}", sessionId=self._session, **{f"{category}Id": value}
            )
            return True
        changed = self._call(
            "session/set_config_option",
            sessionId=self._session,
            configId=option.text("id"),
            value=value,
        )
        options.update(_options(changed))  # another model has other efforts
        return True

    def _prompt(self, text: str, images: Mapping[Path, str]) -> JsonObject:
        self._reader.begin_prompt()
        self._was_refused, self._process.wind_down = False, self._cancel
        self._last_id += 1
        for piece in _prompt_call(self._last_id, self._session, text, images):
            self._process.send(piece)
        result = self._result()
        self._reader.count_result(result)
        return result

    def _cancel(self) -> None:
        self._is_cancelled = True
        self._send(method="session/cancel", params={"sessionId": self._session})

    def _abort(self, reason: str) -> None:
        self._reader.known_failure = Failure(
            "AGENT_FAILED", f"{self._agent.name} can't run: {reason}"
        )
        raise _TurnAborted

    def _send(self, **message: Any) -> None:
        self._process.send(_json(jsonrpc="2.0", **message) + b"\n")

    def _call(self, method: str, **params: Any) -> JsonObject:
        self._last_id += 1
        self._send(id=self._last_id, method=method, params=params)
        try:
            return self._result()
        except _RpcError as refusal:
            if refusal.status != 401 or not self._authenticate():
                raise
        return self._call(method, **params)

    def _authenticate(self) -> bool:
        """Have the agent use the login that it has stored, once. Return whether it did."""
        method, self._login_method = self._login_method, ""
        patience = threading.Timer(_LOGIN_SECONDS, self._process.expect_exit)
        patience.start()
        try:
            if method:
                self._call("authenticate", methodId=method)
        except (_RpcError, _TurnAborted):
            return False
        finally:
            patience.cancel()
        return bool(method)

    def _result(self) -> JsonObject:
        for response in self._responses:
            if response.count("id") == self._last_id:
                if response["error"]:
                    raise _RpcError(response["error"])
                return response["result"]
        raise _TurnAborted

    def _read(self) -> Iterator[JsonObject]:
        """Yield the responses to our calls, and handle every other message on the way."""
        for lines in self._process.lines():
            for line in lines:
                message = JsonObject.parse(line)
                self._process.log(self._reader.take(message, line))
                if message.has("method") and message.has("id"):
                    self._respond(message)
                elif message.has("id"):
                    yield message

    def _respond(self, call: JsonObject) -> None:
        if call.text("method") == "session/request_permission":
            self._send(id=call.fields["id"], result={"outcome": self._decide(call["params"])})
        else:
            error = {"code": _UNKNOWN_METHOD, "message": "Method not found"}
            self._send(id=call.fields["id"], error=error)

    def _decide(self, question: JsonObject) -> dict[str, str]:
        """Answer a request for permission. The agent may store "always", so that comes last."""
        if self._is_cancelled:
            return {"outcome": "cancelled"}
        call = self._reader.update_call(question["toolCall"])
        is_allowed = _allows(self._request, call)
        offered = {each.text("kind"): each for each in question.each("options")[::-1]}
        option = offered.get("allow_once" if is_allowed else "reject_once")
        if _allows_all(self._request):
            option = option or offered.get("allow_always")
        self._was_refused = not (is_allowed and option)
        if self._was_refused:
            call.is_denied = True
            self._process.log(self._reader.deny(str(call)))
        if option is None:
            return {"outcome": "cancelled"}
        return {"outcome": "selected", "optionId": option.text("optionId")}


def _login_method(hello: JsonObject) -> str:
    """Return the method that stands for the agent's stored login, or "" if that is in doubt.

    The wrong one could bill a key, or replace the login.
    """
    methods = hello.each("authMethods")
    ids = [each.text("id") for each in methods if each.text("type") in ("", "agent")]
    keyless = [each for each in ids if "key" not in each.lower()]
    default = [each for each in ids if each == hello["_meta"].text("defaultAuthMethodId")]
    cached = [each for each in keyless if "cache" in each.lower()]
    return next((each[0] for each in (cached, default, keyless, ids) if len(each) == 1), "")


def _allows_all(request: Request) -> bool:
    return request.access == "full" or (request.access == "edit" and request.confined)


def _allows(request: Request, call: AcpToolCall) -> bool:
    if request.access == "read":  # it is confined, so a command can change nothing
        return call.kind in (*_READ_KINDS, "execute", "fetch") or _reads_attachments(request, call)
    if _allows_all(request) or _reads_attachments(request, call):
        return True
    is_inside = all(_is_in(request, path, request.worktree) for path in call.paths)
    return is_inside and (call.kind in _READ_KINDS or (call.kind in EDITS and bool(call.paths)))


def _reads_attachments(request: Request, call: AcpToolCall) -> bool:
    """Return whether the call only reads attachments. opencode gives those the kind "other"."""
    folder = request.attachments
    is_read = call.kind in (*_READ_KINDS, "other") and bool(call.paths)
    return bool(folder and is_read and all(_is_in(request, each, folder) for each in call.paths))


def _is_in(request: Request, path: str, folder: Path) -> bool:
    return "\0" not in path and Path(os.path.realpath(request.cwd / path)).is_relative_to(folder)


def _options(session: JsonObject) -> dict[str, JsonObject]:
    """Return a session's options by category, or else id. `modes` and `models` have no id."""
    options = {}
    for name in ("mode", "model"):
        if older := session[f"{name}s"]:
            choices = [
                {"value": each.text("id") or each.text("modelId"), "name": each.text("name")}
                for each in older.each(f"available{name.title()}s")
            ]
            current = older.text(f"current{name.title()}Id")
            options[name] = JsonObject({"currentValue": current, "options": choices})
    for key in ("id", "category"):
        options |= {each.text(key): each for each in session.each("configOptions")[::-1]}
    return options


def _value_of(option: JsonObject, wanted: str) -> str | None:
    """Return the value of the choice that has `wanted` as its value or name."""
    choices = dict(_choices(option))
    named = (each for each, name in choices.items() if name.lower() == wanted.lower())
    return wanted if wanted in choices else next(named, None)


def _choices(option: JsonObject) -> Iterator[tuple[str, str]]:
    for entry in option.each("options"):
        for choice in entry.each("options") or [entry]:  # they may come in groups
            yield choice.text("value"), choice.text("name")


def _json(**fields: Any) -> bytes:
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace")


def _prompt_call(
    number: int, session: str, text: str, images: Mapping[Path, str]
) -> Iterator[bytes]:
    """Yield a `session/prompt` request in pieces, so that no image is held in memory."""
    params = {"sessionId": session, "prompt": [{"type": "text", "text": text}]}
    end = b"]}}"
    yield _json(jsonrpc="2.0", id=number, method="session/prompt", params=params).removesuffix(end)
    for path, media_type in images.items():
        yield b", " + _json(type="image", mimeType=media_type, data="").removesuffix(b'"}')
        with path.open("rb") as file:
            while chunk := file.read(_IMAGE_CHUNK_BYTES):
                yield base64.b64encode(chunk)
        yield b'"}'
    yield end + b"\n"
