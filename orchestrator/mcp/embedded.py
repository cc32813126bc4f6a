"""The MCP server over Streamable HTTP on loopback, for `serve --http` or a host program."""

import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Self

import anyio
import uvicorn
from anyio.from_thread import start_blocking_portal
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator import loopback
from orchestrator.errors import with_error_codes
from orchestrator.jobs.limits import PROMPT_BYTES, is_inside_job
from orchestrator.jobs.models import Job
from orchestrator.mcp.call import ServerState
from orchestrator.mcp.server import build_server, choose_tools
from orchestrator.mcp.tool import Tool
from orchestrator.reports.listeners import SETTLED, ListenerMessage, listening
from orchestrator.reports.notify import spoken_line
from orchestrator.service import Service

PATH = "/mcp"
_MAX_BODY_BYTES = 7 * PROMPT_BYTES  # JSON's escapes can make a prompt six times as long


class EmbeddedServer:
    """Serves MCP on loopback for the length of a `with` block, on threads of its own.

    The arguments are those of `sidebranch serve --http`. Jobs run on after the block.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] | None = None,
        *,
        port: int | None = None,
        scratch: bool = False,
        tools: str | None = None,
        lean: bool = False,
    ) -> None:
        self._service = Service(cwd, "mcp")
        self._tools = choose_tools(tools, lean=lean)
        self._port = port
        self._scratch, self._is_lean = scratch, lean
        self._token = loopback.new_token()
        self._subscribers: list[Callable[[Job], object]] = []
        self._url: str | None = None
        self._stack = ExitStack()

    @property
    def url(self) -> str:
        if self._url is None:
            raise RuntimeError("The server is not running. Use it in a `with` block.")
        return self._url

    @property
    def mcp_config(self) -> str:
        """The JSON for a client's `--mcp-config`. It holds the token."""
        headers = {"Authorization": f"Bearer {self._token}"}
        entry = {"type": "http", "url": self.url, "headers": headers}
        return json.dumps({"mcpServers": {"sidebranch": entry}})

    def subscribe(self, callback: Callable[[Job], object]) -> Callable[[], None]:
        """Call `callback` with each job that settles, in order, on a thread of the server's.

        Returns the function that ends the subscription.
        """
        self._subscribers.append(callback)

        def unsubscribe() -> None:
            with suppress(ValueError):
                self._subscribers.remove(callback)

        return unsubscribe

    @staticmethod
    def spoken(job: Job) -> str:
        """Return a line to speak about a settled job: "auth-deploy finished in 4 minutes"."""
        return spoken_line(job)

    def _publish(self, message: ListenerMessage) -> None:
        for callback in list(self._subscribers):
            try:
                callback(Job.model_validate(message))
            except Exception:
                logging.getLogger(__name__).exception("A subscriber failed on a settled job")

    def _settle_dead_jobs(self) -> None:
        """Settle the jobs whose processes were killed, which opening a context does."""
        if self._subscribers:
            self._service.context()

    def __enter__(self) -> Self:
        if self._url is not None:
            raise RuntimeError("The server is already running. Make another for a second port.")
        service = self._service
        with with_error_codes(), ExitStack() as stack:
            listener = stack.enter_context(loopback.listen(self._port))
            if not is_inside_job(service.home):
                stack.enter_context(
                    listening(service.home, SETTLED, self._publish, self._settle_dead_jobs)
                )
                stack.enter_context(service.warm())
            portal = stack.enter_context(start_blocking_portal())
            state = ServerState(service, self._scratch, self._is_lean)
            server = _serving(state, self._tools, listener, self._token)
            stack.enter_context(portal.wrap_async_context_manager(server))
            self._url = f"http://{loopback.HOST}:{listener.getsockname()[1]}{PATH}"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._url = None
        self._stack.close()


def _require_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        answer = app
        if scheme.lower() != "bearer" or not loopback.is_token(given, token):
            message = "Send the Authorization header that this server printed when it started."
            answer = PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})
        elif scope["path"].rstrip("/") != PATH:
            answer = PlainTextResponse(f"The endpoint is {PATH}.", 404)
        await answer(scope, receive, send)

    return guard


@asynccontextmanager
async def _serving(
    state: ServerState, tools: list[Tool], listener: socket.socket, token: str
) -> AsyncIterator[None]:
    """Serve while the block runs. Keep it off the main thread, where uvicorn takes the signals."""
    sessions = StreamableHTTPSessionManager(
        build_server(state, tools),
        session_idle_timeout=None,  # a voice bot's client may be silent for days
        max_request_body_size=_MAX_BODY_BYTES,
    )
    app = _require_token(sessions.handle_request, token)
    config = uvicorn.Config(
        loopback.LocalOnly(app, listener.getsockname()[1]),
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
