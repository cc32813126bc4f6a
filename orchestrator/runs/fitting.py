"""Reading an agent's final message as JSON that fits a schema. No CLI can be trusted to check."""

import json
import subprocess
from contextlib import suppress
from typing import Any

from sandbox.system.process import python_command

ANSWER_BYTES = 256 << 10
DEPTH = 64
_CHECK_SECONDS = 30


class InvalidAnswer(Exception):
    """An answer that does not fit its schema. The message tells the agent why."""


def instruction(schema: dict[str, Any]) -> str:
    text = json.dumps(schema, ensure_ascii=False)
    return f"Your final message must be only JSON that fits this JSON Schema:\n{text}"


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        nested = (each for each in inner if not isinstance(each, str | int | float | None))
        level = [each for values in nested for each in values]
    return bool(level)


def parse_answer(schema: dict[str, Any], message: str) -> Any:
    answer = _parse(message)
    try:
        check = subprocess.run(
            python_command("orchestrator.runs.schema"),
            input=json.dumps([schema, answer]).encode(),
            capture_output=True,
            cwd="/",
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InvalidAnswer(f"checking it took over {_CHECK_SECONDS} s.") from None
    if check.returncode:
        reason = check.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InvalidAnswer(f"it could not be checked: {reason[:300]}")
    if faults := json.loads(check.stdout):
        raise InvalidAnswer("; ".join(faults))
    return answer


def _parse(message: str) -> Any:
    if len(message.encode(errors="replace")) > ANSWER_BYTES:
        raise InvalidAnswer(f"it is over the limit of {ANSWER_BYTES >> 10} KiB.")
    try:
        answer = _json_in(message)
        if is_too_deep(answer):
            raise InvalidAnswer(f"it is nested over {DEPTH} deep.")
        json.dumps(answer, allow_nan=False, ensure_ascii=False).encode()  # as callers will get it
    except (ValueError, RecursionError) as error:
        raise InvalidAnswer(f"it is not JSON ({str(error)[:200]}).") from None
    return answer


def _json_in(message: str) -> Any:
    """Parse the message's last code block, or else the whole message."""
    parts = f"\n{message}".split("\n```")
    if len(parts) >= 3:
        with suppress(ValueError):
            return json.loads(parts[-2].partition("\n")[2])
    return json.loads(message)
