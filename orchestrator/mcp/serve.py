"""The `serve` command."""

import json
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import anyio
from mcp.server.stdio import stdio_server

from orchestrator.errors import SidebranchError
from orchestrator.jobs.limits import is_inside_job
from orchestrator.jobs.models import Job
from orchestrator.mcp.call import ServerState
from orchestrator.mcp.server import build_server, choose_tools
from orchestrator.mcp.tool import Tool
from orchestrator.reports.listeners import listening
from orchestrator.reports.log import as_line, mirror_topic
from orchestrator.reports.notify import settled_event
from orchestrator.service import Service


def serve(
    directory: Path,
    *,
    http: bool,
    port: int,
    events: bool,
    scratch: bool,
    tools: str | None,
    lean: bool,
    inherit_env: bool,
) -> None:
    """Serve until the client leaves or a signal comes. Jobs keep running afterwards."""
    if not http and (events or port):
        flag = "--events" if events else "--port"
        raise SidebranchError("INVALID_ARGUMENT", f"{flag} works only over HTTP. Add --http.")
    if inherit_env:
        import psutil

        with suppress(psutil.Error):
            os.environ.update({**psutil.Process(os.getppid()).environ(), **os.environ})
    chosen = choose_tools(tools, lean=lean)
    service = Service(directory, "mcp")
    with ExitStack() as stack:
        is_nested = is_inside_job(service.home)
        if not is_nested:
            with suppress(OSError):  # each call then names what is wrong with the state folder
                stack.enter_context(listening(service.home, mirror_topic(), _log_to_stderr))
        if http:
            _serve_http(directory, events, port=port, scratch=scratch, tools=tools, lean=lean)
            return
        if not is_nested:
            stack.enter_context(service.warm())
        # Python's own handler would wait for the thread that reads stdin.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        anyio.run(_serve_stdio, ServerState(service, scratch, lean), chosen)


def _log_to_stderr(event: dict[str, Any]) -> None:
    # Unbuffered: a client that never reads our stderr must not leave its lock held at exit.
    line = as_line(event).encode()
    with suppress(OSError):
        while line:
            line = line[os.write(sys.stderr.fileno(), line) :]


async def _serve_stdio(state: ServerState, tools: list[Tool]) -> None:
    server = build_server(state, tools)
    send, receive = anyio.create_memory_object_stream[Any]()

    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks:

        async def forward() -> None:
            """Pass messages on, and record the end of stdin, which the SDK treats as a cancel."""
            async with send, incoming:
                async for message in incoming:
                    await send.send(message)
                state.close()

        tasks.start_soon(forward)
        await server.run(receive, outgoing, server.create_initialization_options())


def _serve_http(directory: Path, events: bool, **options: Any) -> None:
    from orchestrator.mcp.embedded import EmbeddedServer

    stopped, config_printed = threading.Event(), threading.Event()

    def print_event(job: Job) -> None:
        config_printed.wait()
        with suppress(BrokenPipeError):
            print(json.dumps(settled_event(job)), flush=True)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    server = EmbeddedServer(directory, **options)
    if events:
        server.subscribe(print_event)
    with server:
        print(server.mcp_config, flush=True)
        config_printed.set()
        stopped.wait()
