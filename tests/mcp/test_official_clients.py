"""The MCP Inspector and the official conformance suite."""

import asyncio
import json
import os
import re
import subprocess
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import pytest
from anyio.from_thread import start_blocking_portal

from tests.support.mcp import http_server
from tests.support.tools import path_with_node, require
from tests.support.world import SIDEBRANCH

# The others need resources, prompts, logging, completion, or the suite's own sample tools.
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]


def run(world, program, *args):
    env = os.environ | {"PATH": path_with_node()}
    command = [require(program), *map(str, args)]
    result = subprocess.run(command, cwd=world.root, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_inspector_lists_and_calls_tools(world, transport):
    require("mcp-inspector")
    with http_server(world) as (_, entry):
        if transport == "stdio":
            args = ["serve", "-C", str(world.repo)]
            entry = {"command": SIDEBRANCH, "args": args, "env": dict(os.environ)}
        config = world.root / "mcp.json"
        config.write_text(json.dumps({"mcpServers": {"sidebranch": entry}}))

        def inspect(*args):
            chosen = ["--cli", "--config", config, "--server", "sidebranch"]
            return json.loads(run(world, "mcp-inspector", *chosen, "--method", *args))

        def call(tool, era, **arguments):
            options = ["--tool-args-json", json.dumps(arguments), "--protocol-era", era]
            return inspect("tools/call", "--tool-name", tool, *options)["structuredContent"]

        assert len(inspect("tools/list", "--strict")["tools"]) == 30
        job = call("start_job", "legacy", prompt="echo inspected", agent="shell")["job"]
        [job] = call("await_jobs", "modern", job_ids=[job["id"]])["jobs"]
        assert job["summary"] == "inspected"


@asynccontextmanager
async def relay(entry):
    """The suite can't send a token. This adds the server's own, and yields its address."""
    port = urlsplit(entry["url"]).port
    header = f"Authorization: {entry['headers']['Authorization']}\r\n".encode()

    def readdress(data):
        data = re.sub(rb"(127\.0\.0\.1|localhost):%d" % own_port, rb"\1:%d" % port, data)
        return data.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\n" + header)

    async def copy(reader, writer, change):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(change(data))
        writer.close()

    async def connect(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer, readdress), copy(far_reader, writer, bytes))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as server:
        own_port = server.sockets[0].getsockname()[1]
        yield f"http://127.0.0.1:{own_port}/mcp"


def test_the_conformance_scenarios_that_apply_pass(world):
    require("conformance")
    with (
        http_server(world) as (_, entry),
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(relay(entry)) as url,
    ):
        for scenario in SCENARIOS:
            report = run(world, "conformance", "server", "--url", url, "--scenario", scenario)
            assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", report), report
