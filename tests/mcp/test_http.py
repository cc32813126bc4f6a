import json
import queue
import signal
import socket
import threading
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from orchestrator import EmbeddedServer
from tests.support.mcp import connect_http, http_server, server_entry, stderr_file
from tests.support.world import refused, signal_all, wait_until

HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@pytest.mark.cold
def test_serve_prints_its_config_then_a_line_for_each_settled_job(world):
    with http_server(world, "--events") as (process, entry):
        assert entry["type"] == "http" and urlsplit(entry["url"]).path == "/mcp"
        sockets = psutil.Process(process.pid).net_connections("inet")
        assert [each.laddr.ip for each in sockets] == ["127.0.0.1"]
        for mode in ("auto", "legacy"):
            with connect_http(entry, mode=mode) as mcp:
                job = mcp.run(f"echo {mode}", name=mode)
            event = json.loads(process.stdout.readline())
            assert event.pop("spoken").startswith(f"{mode} finished in ") and event == job
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0 and process.stdout.read() == ""
    mirrored = [json.loads(line)["type"] for line in stderr_file(world).read_text().splitlines()]
    assert mirrored == ["request", "response"] * 2


@pytest.mark.quick
def test_only_local_callers_with_the_token_get_in(world):
    with EmbeddedServer(world.repo) as server, httpx2.Client(trust_env=False) as http:
        own = server_entry(server.mcp_config)["headers"]
        port = urlsplit(server.url).port

        def status(headers, url=server.url):
            accept = {"Accept": "application/json, text/event-stream"}
            return http.post(url, json=HELLO, headers=accept | headers).status_code

        assert status(own) == 200
        assert status(own | {"Host": f"localhost:{port}"}) == 200
        assert status(own | {"Origin": f"http://127.0.0.1:{port}"}) == 200
        assert status({}) == status({"Authorization": "Bearer wrong"}) == 401
        assert status({"Authorization": "Bearer é".encode()}) == 401
        assert status(own | {"Host": f"example.invalid:{port}"}) == 421
        for origin in ("http://example.invalid", "null", f"http://127.0.0.1:{port + 1}"):
            assert status(own | {"Origin": origin}) == 403
        assert status(own, server.url + "x") == 404


def test_a_port_can_be_chosen_and_is_freed(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with refused("INVALID_ARGUMENT"), EmbeddedServer(world.repo, port=port):
            pass
    for _ in range(2):
        with EmbeddedServer(world.repo, port=port) as server:
            assert server.url == f"http://127.0.0.1:{port}/mcp"
    with pytest.raises(RuntimeError, match="not running"):
        assert server.mcp_config


def test_a_prompt_at_the_limit_fits_through_http(world):
    with EmbeddedServer(world.repo) as server, connect_http(server_entry(server.mcp_config)) as mcp:
        prompt = "echo fits".ljust(4 << 20, "\n")
        assert mcp.run(prompt)["summary"] == "fits"
        assert mcp.error("start_job", prompt=prompt + "\n")["code"] == "LIMIT_EXCEEDED"


def test_a_slow_or_failing_subscriber_loses_no_event_and_delays_no_job(world):
    heard, unblocked = queue.Queue(), threading.Event()
    with EmbeddedServer(world.repo) as server:
        server.subscribe(lambda job: 1 / 0)
        server.subscribe(lambda job: unblocked.wait(60))
        server.subscribe(heard.put)
        server.subscribe(lambda job: heard.put("unwanted"))()
        job = world.run("echo one | tee a")
        world.api.follow_up_job(job.id, "echo two")
        assert world.wait(job.id).summary == "two"
        unblocked.set()
        assert [heard.get(timeout=60).summary for _ in range(2)] == ["one", "two"]
    assert heard.empty() and not list(world.state.glob("listeners/*"))


def test_subscribers_hear_of_a_job_that_died_unannounced(world):
    job = world.start_held()
    processes = world.processes()
    heard = queue.Queue()
    with EmbeddedServer(world.repo) as server:
        server.subscribe(heard.put)
        signal_all(processes, signal.SIGSTOP, signal.SIGKILL)
        event = heard.get(timeout=60)
    assert (event.id, event.status) == (job.id, "interrupted")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_cancelling_over_http_stops_a_blocking_job(world, clis, mode):
    with (
        EmbeddedServer(world.repo) as server,
        connect_http(server_entry(server.mcp_config), mode=mode) as mcp,
    ):
        call = mcp.begin("delegate_to_codex", prompt=clis.hold)
        clis.await_hold()
        [job] = world.api.find_jobs().jobs
        call.cancel()
        assert world.wait(job.id).status == "killed"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_blocking_job_runs_on_when_the_server_stops(world, clis, mode):
    with http_server(world) as (process, entry), connect_http(entry, mode=mode) as mcp:
        call = mcp.begin("delegate_to_codex", prompt=clis.hold)
        clis.await_hold()
        process.terminate()
        assert process.wait(30) == 0
        wait_until(call.done, "the call to end")
    assert "Traceback" not in stderr_file(world).read_text()
    [job] = world.api.find_jobs().jobs
    clis.release()
    assert world.wait(job.id).status == "completed"
