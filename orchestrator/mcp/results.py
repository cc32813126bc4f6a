"""Results on the wire. Clients differ in which half they show, so each half is complete."""

import json
import re
from typing import Any

from mcp import types

from orchestrator.errors import SidebranchError

_SURROGATE = re.compile("[\ud800-\udfff]")


def as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _sendable(text: str) -> str:
    # A lone surrogate, as from a file name that is not UTF-8, would end the connection.
    return _SURROGATE.sub("\ufffd", text)


def result(
    structured: dict[str, Any] | None, *texts: str, is_error: bool = False
) -> types.CallToolResult:
    """Without `texts`, the text is the structured half as JSON."""
    whole = _sendable(as_json(structured))
    blocks = [_sendable(text) for text in texts] or [whole]
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text) for text in blocks],
        structured_content=json.loads(whole),
        is_error=is_error,
    )


def refusal(error: SidebranchError) -> types.CallToolResult:
    return result(error.to_json(), is_error=True)


def plain_refusal(error: SidebranchError) -> types.CallToolResult:
    """As the servers that we replace refuse: with the bare message."""
    return result(error.to_json(), error.message, is_error=True)
