"""A single tool call: its service, its threads and its waits."""

import asyncio
import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import anyio
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.store import Store
from orchestrator.mcp.reply_size import fitted
from orchestrator.mcp.results import result
from orchestrator.reports import announce
from orchestrator.review.listing import task_log
from orchestrator.service import Service
from orchestrator.wording import name_some
from sandbox.git.repository import find_repository

T = TypeVar("T")
_ROOTS_SECONDS = 5


@dataclass
class ServerState:
    """The state that the calls of one server share."""

    service: Service
    scratch: bool = False
    is_lean: bool = False
    is_closing: bool = False  # a call that ends now was not cancelled by its client
    # Apart from the default pool, which the stdio reader needs: slow methods must not starve it.
    threads: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(256))
    waits: set[asyncio.Event] = field(default_factory=set)

    def close(self) -> None:
        """End every wait. The jobs run on."""
        self.is_closing = True
        for changed in self.waits:
            changed.set()


class RootsNeeded(Exception):
    """A request for the client's roots, which from protocol 2026-07-28 on ends the call."""


class ToolCall:
    def __init__(
        self,
        state: ServerState,
        request: ServerRequestContext[Any],
        params: types.CallToolRequestParams,
    ) -> None:
        self.state = state
        self.service = state.service
        self._request = request
        self._params = params
        self._doing: Callable[[], str] = lambda: f"{params.name} is at work"

    async def work(self, function: Callable[[], T]) -> T:
        """Run blocking work on a thread. A cancellation waits for its end: no merge is torn."""
        return await anyio.to_thread.run_sync(function, limiter=self.state.threads)

    def result_of(self, model: BaseModel) -> types.CallToolResult:
        return result(fitted(model, is_lean=self.state.is_lean))

    async def enter_root(self, cwd: str | None = None) -> None:
        """Work from the client's first root that is in a repository, unless `cwd` says all."""
        if cwd and cwd.startswith(("/", "~")):
            return
        for root in await self._roots():
            address = urlsplit(str(root.uri))
            folder = Path(url2pathname(address.path))
            if address.scheme != "file" or address.netloc not in ("", "localhost"):
                continue
            if await self.work(partial(find_repository, folder)) is not None:
                self.service = self.service.at(folder)
                return

    async def _roots(self) -> list[types.Root]:
        session = self._request.session
        if not session.client_capabilities or session.client_capabilities.roots is None:
            return []
        if session.protocol_version in MODERN_PROTOCOL_VERSIONS:
            if self._params.input_responses is None and self._params.request_state is None:
                raise RootsNeeded
            answer = (self._params.input_responses or {}).get("roots")
            return answer.roots if isinstance(answer, types.ListRootsResult) else []
        related = ServerMessageMetadata(related_request_id=self._request.request_id)
        question, reply = types.ListRootsRequest(), types.ListRootsResult
        try:
            return (await session.send_request(question, reply, _ROOTS_SECONDS, related)).roots
        except (MCPError, ValidationError):
            return []

    def report_log_of(self, job_ids: list[str] | None) -> None:
        """Make the progress the latest line that these jobs' checks have printed."""
        default = self._doing

        def latest_line() -> str:
            context = Context(self.service.home, self.service.store, self.service.directory)
            lines = task_log(context, job_ids, 300)
            return lines[-1] if lines else default()

        self._doing = latest_line

    async def send_progress(self) -> None:
        """Report progress until cancelled, since some clients give up on a silent call."""
        began = anyio.current_time()
        for pause in itertools.chain((0.25, 0.75, 1, 1, 2), itertools.repeat(5)):
            await anyio.sleep(pause)
            seconds = round(anyio.current_time() - began, 2)
            await self._request.session.report_progress(seconds, message=self._doing())

    async def wait(
        self, store: Store, job_ids: list[str], is_over: Callable[[], bool], seconds: float
    ) -> None:
        """Wait, on no thread, until `is_over` or for `seconds`."""
        if is_over():
            return
        self._doing = lambda: _describe(store, job_ids)
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as stack, anyio.move_on_after(seconds):
            self.state.waits.add(changed)
            stack.callback(self.state.waits.remove, changed)
            wake = partial(loop.call_soon_threadsafe, changed.set)
            stack.enter_context(self.service.watcher.subscribe(wake))
            while not is_over():
                if self.state.is_closing:
                    raise SidebranchError(
                        "JOB_RUNNING",
                        f"The server is stopping, but {name_some(job_ids)} will run on."
                        " Connect again and call await_jobs.",
                    )
                await changed.wait()
                changed.clear()

    async def settled(self, job_id: str, seconds: float = math.inf) -> JobRecord:
        """Return the job once it has settled, or as it is after `seconds`."""
        store = (context := await self.work(self.service.context)).store
        await self.wait(store, [job_id], lambda: job_id not in store.unsettled_ids(), seconds)
        return await self.work(lambda: reported(context, store.get(job_id)))


def reported(context: Context, job: JobRecord) -> JobRecord:
    """Return the job, after writing its files and log and marking it seen."""
    if job.status != "queued":
        announce(context, job)
        context.store.mark_seen([job])
    return job


def _describe(store: Store, job_ids: list[str]) -> str:
    unsettled = set(store.unsettled_ids())
    pending = [job_id for job_id in job_ids if job_id in unsettled]
    named = [f"{job.name} is {job.status}" for job in map(store.get, pending[:3])]
    return f"{len(job_ids) - len(pending)} of {len(job_ids)} settled; {', '.join(named)}"
