"""Streamable HTTP on loopback, behind a bearer token."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.jobs.limits import PROMPT_BYTES
from orchestrator.loopback import LocalOnly, is_token
from orchestrator.mcp.call import ServerState
from orchestrator.mcp.server import build_server
from orchestrator.mcp.tool import Tool

PATH = "/mcp"
_BODY_BYTES = 7 * PROMPT_BYTES  # JSON's escapes can make a prompt six times as long


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        answer = app
        if scheme.lower() != "bearer" or not is_token(given, token):
            message = "Send the Authorization header that this server printed when it started."
            answer = PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})
        elif scope["path"].rstrip("/") != PATH:
            answer = PlainTextResponse(f"The endpoint is {PATH}.", 404)
        await answer(scope, receive, send)

    return guard


@asynccontextmanager
async def serving(
    state: ServerState, tools: list[Tool], listener: socket.socket, token: str
) -> AsyncIterator[None]:
    """Serve while the block runs. Not on the main thread, where uvicorn would take the signals."""
    sessions = StreamableHTTPSessionManager(
        build_server(state, tools),
        session_idle_timeout=None,  # a voice bot's client may be silent for days
        max_request_body_size=_BODY_BYTES,
    )
    app = LocalOnly(_guarded(sessions.handle_request, token), listener.getsockname()[1])
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,  # the host's logging is not ours to set up
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=60,  # waits end at once; this lets a merge finish
    )
    server = uvicorn.Server(config)
    async with anyio.create_task_group() as tasks:
        try:
            async with sessions.run():
                tasks.start_soon(server.serve, [listener])
                try:
                    yield
                finally:
                    state.close()
        finally:
            server.should_exit = True
