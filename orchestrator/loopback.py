"""The loopback socket, token and guard against other sites that our HTTP servers share."""

import secrets
import socket

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.errors import SidebranchError

HOST = "127.0.0.1"


def listen(port: int | None = None) -> socket.socket:
    """Return a socket that listens on loopback, on a free port unless one is named."""
    try:
        listener = socket.create_server((HOST, port or 0))
    except (OSError, OverflowError) as error:
        message = f"Can't listen on port {port}: {error}. Name another port, or leave it out."
        raise SidebranchError("INVALID_ARGUMENT", message) from error
    # Connections inherit this. Without it, each small reply waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def new_token() -> str:
    return secrets.token_urlsafe(32)


def is_token(given: str | None, token: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), token.encode())


class LocalOnly:
    """ASGI middleware that refuses a foreign Host (DNS rebinding) or Origin (another page)."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self._app = app
        self._hosts = {f"{name}:{port}" for name in (HOST, "localhost")}
        self._origins = {f"http://{host}" for host in self._hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            if headers.get("host", "").lower() not in self._hosts:
                app = PlainTextResponse(f"Foreign Host. Address this server as {HOST}.", 421)
            elif not self._origins.issuperset(headers.getlist("origin")):
                app = PlainTextResponse("Foreign Origin. Other sites may not call this.", 403)
        await app(scope, receive, send)
