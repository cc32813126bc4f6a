"""The results of the reviewing methods. These fields are public: add to them, never change them."""

import json
import re
from typing import Any

from mcp import types

from orchestrator.errors import SidebranchError

# A lone surrogate, as from a file name that is not UTF-8, would end the connection.
_SURROGATE = re.compile("[\ud800-\udfff]")


def as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def result(
    structured: dict[str, Any] | None, *texts: str, is_error: bool = False
) -> types.CallToolResult:
    """Build a tool result. Without `texts`, its text is `structured` as JSON."""
    whole = _SURROGATE.sub("\ufffd", as_json(structured))
    blocks = [_SURROGATE.sub("\ufffd", text) for text in texts] or [whole]
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text) for text in blocks],
        structured_content=json.loads(whole),
        is_error=is_error,
    )


def refusal(error: SidebranchError) -> types.CallToolResult:
    return result(error.to_json(), is_error=True)


def plain_refusal(error: SidebranchError) -> types.CallToolResult:
    """Return an error whose text is the bare message, as the replaced servers do."""
    return result(error.to_json(), error.message, is_error=True)
