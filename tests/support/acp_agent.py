"""An ACP agent that plays the steps in its prompt, and records all that passes either way.

Usage: acp_agent.py FOLDER [old]. An old one has `modes`, `session/load` and no images. The steps
are the prompt's lines that start with "@": a word, then JSON. See `play`. FOLDER/quirks.json may
replace fields of its greeting and of its options, and name the `login` that it wants.
"""

import json
import sys
from pathlib import Path

FOLDER, IS_OLD = Path(sys.argv[1]), "old" in sys.argv[2:]
OPTIONS = {"mode": ["auto", "default"], "model": ["small", "large"], "thought_level": ["hi", "low"]}
QUIRKS = json.loads(b"".join(map(Path.read_bytes, FOLDER.glob("quirks.json"))) or "{}")


def record(side, message):
    with (FOLDER / "wire.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps([side, message]), file=file)
    return message


def send(**message):
    print(json.dumps(record("agent", {"jsonrpc": "2.0", **message})), flush=True)


def receive():
    line = sys.stdin.buffer.readline()
    return record("client", json.loads(line)) if line else sys.exit()


def update(name, **fields):
    params = {"sessionId": "s1", "update": {"sessionUpdate": name, **fields}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def settings():
    if IS_OLD:
        modes = [{"id": each, "name": each} for each in OPTIONS["mode"]]
        return {"modes": {"currentModeId": "auto", "availableModes": modes}}
    return {
        "configOptions": [
            {"id": f"the-{name}", "name": name, "category": name, "type": "select"}
            | {"currentValue": values[0], "options": [{"value": v, "name": v} for v in values]}
            | QUIRKS.get(name, {})
            for name, values in OPTIONS.items()
        ]
    }


def ask(kind, path, kinds=("allow_always", "allow_once", "reject_always", "reject_once")):
    """As kimi does, it leaves the call's kind out of the question."""
    update("tool_call", toolCallId="c1", title="Tool", kind=kind, locations=[{"path": path}])
    options = [{"optionId": each, "name": each, "kind": each} for each in kinds]
    params = {"sessionId": "s1", "toolCall": {"toolCallId": "c1"}, "options": options}
    send(id="q", method="session/request_permission", params=params)
    is_allowed = receive()["result"]["outcome"].get("optionId", "").startswith("allow")
    if is_allowed:
        Path(path).write_text(kind, encoding="utf-8")
    update("tool_call_update", toolCallId="c1", status="completed" if is_allowed else "failed")


def play(prompt):
    for line in prompt[0]["text"].splitlines():
        word, _, rest = line.partition(" ")
        value = json.loads(rest or "null") if word.startswith("@") else None
        match word:
            case "@say":
                say(value)
            case "@ask":
                ask(*value)
            case "@cost":
                update("usage_update", used=1, size=9, cost={"amount": value, "currency": "USD"})
            case "@private":
                send(method="_own/notice", params={})
                send(id="p", method="_own/question", params={})
                say(str(receive()["error"]["code"]))
            case "@hold":
                say("holding\n")
                assert receive()["method"] == "session/cancel"
                return {"result": {"stopReason": "cancelled"}}
            case "@exit":
                sys.exit(value)
            case "@reply":
                return value
    usage = {"inputTokens": 80, "cachedReadTokens": 20, "outputTokens": 5, "totalTokens": 105}
    with (FOLDER / "turns").open("ab") as turns:  # it counts over the whole session
        turns.write(b".")
        usage = {key: count * turns.tell() for key, count in usage.items()}
    return {"result": {"stopReason": "end_turn", "usage": usage}}


def answer(method, params):
    match method:
        case "initialize":
            new = {"sessionCapabilities": {"resume": {}}, "promptCapabilities": {"image": True}}
            offered = {"loadSession": True} if IS_OLD else new
            hello = {"protocolVersion": 1, "agentCapabilities": offered}
            return {"result": hello | QUIRKS.get("hello", {})}
        case "authenticate" if params["methodId"] == QUIRKS["login"]:
            del QUIRKS["login"]
            return {"result": {}}
        case _ if "login" in QUIRKS:
            return {"error": {"code": -32000, "message": "Authentication required"}}
        case "session/new":
            return {"result": {"sessionId": "s1", **settings()}}
        case "session/load" | "session/resume" if (FOLDER / "forget").exists():
            return {"error": {"code": -32002, "message": "Resource not found"}}
        case "session/load":
            say("An old answer.")
        case "session/prompt":
            return play(params["prompt"])
        case "session/set_mode":
            return {"result": {}}
    return {"result": settings()}


if __name__ == "__main__":
    while call := receive():
        if "id" in call:
            send(id=call["id"], **answer(call["method"], call["params"]))
