"""The token, and the headers that keep an agent's text from running or fetching anything.

The token leads every path. A cookie would also go to each other port of 127.0.0.1, such as that
of a dev server which a job wrote.
"""

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.loopback import is_token

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
}
_REFUSAL = "The token is missing or old. Open the URL that `sidebranch web` printed."


class TokenGuard:
    """Middleware that admits `/TOKEN/…`, and the printed URL `/?token=TOKEN` as `/TOKEN/`."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        root = f"/{self._token}"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if message["status"] == 200 and scope["path"].startswith(f"{root}/static/"):
                    headers["cache-control"] = "private, max-age=86400"  # a new server, a new path
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["path"] == "/":
            given = QueryParams(scope["query_string"]).get("token")
            scope = {**scope, "path": f"{root}/"}
        else:
            given = scope["path"][1:].partition("/")[0]
        app = self._app if is_token(given, self._token) else PlainTextResponse(_REFUSAL, 401)
        await app({**scope, "root_path": root}, receive, send_with_headers)
