"""Reaching, from this machine, a server in a private network."""

import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from orchestrator.jobs.home import Home
from orchestrator.jobs.store import Store
from sandbox.confinement import bubblewrap
from sandbox.confinement.allowed_hosts import Destinations
from sandbox.confinement.gateway import Gateway
from sandbox.confinement.home_layers import layered_home
from sandbox.confinement.policy import Policy
from tests.support.servers import Greeter, serving
from tests.support.tools import require

ECHO = """
import socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], int(sys.argv[2])), family=family)
print(flush=True)
for _ in range(2):
    with server.accept()[0] as client:
        client.sendall(client.makefile("rb").read().upper())
"""


def echoed(connection):
    with connection:
        connection.sendall(b"hello")
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as reader:
            return reader.read()


def test_a_network_is_made_while_another_thread_is_in_a_query(empty_world):
    require("bwrap")
    store, inside, done = Store(Home(empty_world.state)), threading.Event(), threading.Event()

    def query():
        store.database.create_function("hold", 0, lambda: inside.set() or done.wait())
        store.database.execute("SELECT hold()")

    (thread := threading.Thread(target=query)).start()
    try:
        assert inside.wait(60)
        with Gateway(Destinations(), {}) as gateway:
            assert gateway.network
    finally:
        done.set()
        thread.join()


def test_where_only_bubblewrap_may_make_a_namespace(empty_world, monkeypatch):
    def refuse(*_):
        raise PermissionError("as under AppArmor")

    require("bwrap")
    monkeypatch.setattr("sandbox.confinement.namespaces.unshare", refuse)
    with serving(Greeter) as port, Gateway(Destinations(ports=(port,)), {}) as gateway:
        script = f"grep -c : /proc/net/dev; cat < /dev/tcp/127.0.0.1/{port}"
        argv = bubblewrap.wrap(Policy(network=gateway.network), ["bash", "-c", script], Path("/"))
        assert subprocess.check_output(argv) == b"1\nhello"


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_port_is_reached_only_while_it_is_exposed(empty_world, address):
    require("bwrap")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    empty_world.write({"own/a": "", "shared/a": ""}, empty_world.root)
    layers = layered_home(Policy(), empty_world.root / "own", empty_world.root / "shared")
    with layers as home, Gateway(Destinations(), {}, home.namespaces["user"]) as gateway:
        with pytest.raises(ConnectionRefusedError):
            gateway.connect(port)
        policy = Policy(network=gateway.network, home=home)
        argv = bubblewrap.wrap(policy, [sys.executable, "-c", ECHO, address, str(port)], Path("/"))
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
            try:
                server.stdout.readline()
                assert echoed(gateway.connect(port)) == b"HELLO"
                with gateway.exposing(port):
                    assert echoed(socket.create_connection(("127.0.0.1", port))) == b"HELLO"
            finally:
                server.kill()
        with pytest.raises(ConnectionRefusedError):
            gateway.connect(port)
    socket.create_server(("127.0.0.1", port)).close()  # it is free again
