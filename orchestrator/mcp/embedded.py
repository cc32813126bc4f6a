"""The HTTP server inside another program, such as a voice bot."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from anyio.from_thread import start_blocking_portal

from orchestrator import loopback
from orchestrator.errors import named_failures
from orchestrator.jobs.models import Job
from orchestrator.jobs.nesting import is_inside_job
from orchestrator.mcp.call import ServerState
from orchestrator.mcp.http import PATH, serving
from orchestrator.mcp.server import choose_tools
from orchestrator.reports.listeners import SETTLED, Message, listening
from orchestrator.reports.notify import spoken_line
from orchestrator.service import Service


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
        """A line on a settled job that is fit to be spoken: "auth-deploy finished in 4 minutes"."""
        return spoken_line(job)

    def _publish(self, message: Message) -> None:
        for callback in list(self._subscribers):
            try:
                callback(Job.model_validate(message))
            except Exception:
                logging.getLogger(__name__).exception("A subscriber failed on a settled job")

    def _notice_deaths(self) -> None:
        """A job whose processes were killed settles only when somebody looks."""
        if self._subscribers:
            self._service.context()

    def __enter__(self) -> Self:
        if self._url is not None:
            raise RuntimeError("The server is already running. Make another for a second port.")
        service = self._service
        with named_failures(), ExitStack() as stack:
            listener = stack.enter_context(loopback.listen(self._port))
            if not is_inside_job(service.home):
                stack.enter_context(
                    listening(service.home, SETTLED, self._publish, self._notice_deaths)
                )
                stack.enter_context(service.warm())
            portal = stack.enter_context(start_blocking_portal())
            server = serving(
                ServerState(service, self._scratch, self._is_lean),
                self._tools,
                listener,
                self._token,
            )
            stack.enter_context(portal.wrap_async_context_manager(server))
            self._url = f"http://{loopback.HOST}:{listener.getsockname()[1]}{PATH}"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._url = None
        self._stack.close()
