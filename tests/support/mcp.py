"""The SDK's real client, made synchronous, on a real `sidebranch serve`."""

import json
import os
import subprocess
from contextlib import asynccontextmanager, contextmanager

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from tests.support.forks import sidebranch_command
from tests.support.world import SIDEBRANCH


def texts(result):
    return [block.text for block in result.content]


class Connection:
    def __init__(self, portal, client):
        self.portal = portal
        self.client = client

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def begin(self, tool, /, *, on_progress=None, **arguments):
        """The call's future; cancelling it cancels the call."""

        async def report(progress, _total, message):
            on_progress((progress, message))

        async def call():
            callback = report if on_progress else None
            return await self.client.call_tool(tool, arguments, progress_callback=callback)

        return self.portal.start_task_soon(call)

    def call(self, tool, /, **arguments):
        """The whole `CallToolResult`."""
        return self.begin(tool, **arguments).result(120)

    def ok(self, tool, /, **arguments):
        """The structured half of a call that must succeed."""
        result = self.call(tool, **arguments)
        assert not result.is_error, texts(result)
        return result.structured_content

    def json(self, tool, /, **arguments):
        """The first text of a call that must succeed, parsed."""
        result = self.call(tool, **arguments)
        assert not result.is_error, texts(result)
        return json.loads(texts(result)[0])

    def error(self, tool, /, **arguments):
        """The `{code, message}` of a call that must be refused."""
        result = self.call(tool, **arguments)
        assert result.is_error, texts(result)
        return result.structured_content["error"]

    def run(self, command, **arguments):
        """Run a shell job until it settles."""
        job = self.ok("start_job", prompt=command, agent="shell", **arguments)["job"]
        return self.wait(job["id"])

    def wait(self, job_id):
        result = self.ok("await_jobs", job_ids=[job_id], timeout_seconds=100)
        assert not result["pending_ids"]
        return result["jobs"][0]


@contextmanager
def _connected(transport, options):
    with start_blocking_portal() as portal:
        session = portal.wrap_async_context_manager(Client(transport, **options))
        client = session.__enter__()
        try:
            yield Connection(portal, client)
        finally:
            session.__exit__(None, None, None)  # or a failed assertion hides in exception groups


def stderr_file(world):
    return world.root / "server-stderr.txt"


@contextmanager
def connect(world, *flags, cwd=None, env=None, program=None, **options):
    """A client of a new stdio server. `options` go to the SDK's `Client`, such as mode="legacy"."""
    program, *arguments = [str(program)] if program else sidebranch_command()
    server = StdioServerParameters(
        command=program,
        args=[*arguments, "serve", *map(str, flags)],
        cwd=cwd or world.repo,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
    )
    with (
        stderr_file(world).open("a", encoding="utf-8") as stderr,
        _connected(stdio_client(server, stderr), options) as connection,
    ):
        yield connection


def server_entry(mcp_config):
    return json.loads(mcp_config)["mcpServers"]["sidebranch"]


def connect_http(entry, **options):
    """A client of the HTTP server that a `server_entry` describes."""

    @asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(headers=entry["headers"], timeout=120, trust_env=False) as http,
            streamable_http_client(entry["url"], http_client=http) as streams,
        ):
            yield streams

    return _connected(transport(), options)


@contextmanager
def http_server(world, *flags, cwd=None):
    """Yields the process of `serve --http`, and the `server_entry` that it printed."""
    command = [*sidebranch_command(), "serve", "--http", *map(str, flags)]
    with (
        stderr_file(world).open("a", encoding="utf-8") as stderr,
        subprocess.Popen(
            command, cwd=cwd or world.repo, stdout=subprocess.PIPE, stderr=stderr, encoding="utf-8"
        ) as process,
    ):
        try:
            yield process, server_entry(process.stdout.readline())
        finally:
            process.terminate()


def send(server, message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


@contextmanager
def raw_server(world):
    """The process of a stdio server, greeted in the version with which codex opens."""
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with (
        stderr_file(world).open("a", encoding="utf-8") as stderr,
        subprocess.Popen([SIDEBRANCH, "serve"], cwd=world.repo, stderr=stderr, **pipes) as server,
    ):
        send(server, {"id": 1, "method": "initialize", "params": hello})
        assert json.loads(server.stdout.readline())["result"]["protocolVersion"] == "2025-06-18"
        send(server, {"method": "notifications/initialized"})
        yield server


def log_events(folder):
    days = sorted(folder.glob("mcp-*.jsonl"))
    return [json.loads(line) for day in days for line in day.read_bytes().splitlines()]
