"""A real Temporal server, a bare remote and workers with homes of their own, all on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.support.world import SIDEBRANCH, wait_until


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def temporal_server(folder, program):
    """Yields its address."""
    port = str(unused_port())
    options = {
        "env": {"HOME": str(folder)},
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.STDOUT,
    }
    start = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    address = f"127.0.0.1:{port}"
    ask = [program, "operator", "namespace", "describe", "-n", "default", "--address", address]
    with subprocess.Popen(start, **options) as server:
        try:
            wait_until(lambda: subprocess.run(ask, **options).returncode == 0, "Temporal")
            yield address
        finally:
            server.kill()


class Cluster:
    """Set TEMPORAL_ADDRESS first. The world's repository gets `remote` as its origin."""

    def __init__(self, world, heartbeat_seconds=30):
        self.world = world
        self.remote = world.root / "remote.git"
        self.workers = {}
        world.git("clone", "-q", "--bare", ".", self.remote)
        world.git("remote", "add", "origin", self.remote)
        world.configure(f"[cluster]\nheartbeat_seconds = {heartbeat_seconds}\n")

    def add_worker(self, name, config="", repositories=None):
        home = self.world.root / name
        if not home.exists():
            shutil.copytree(self.world.home, home)
        listed = repositories or [str(self.remote)]
        self.world.write({"config.toml": f"{config}\n[cluster]\nrepositories = {listed}"}, home)
        own = {"HOME": home, "SIDEBRANCH_HOME": home / "state", "WORKER": name}
        env = {**os.environ, **own, "SIDEBRANCH_CONFIG": home / "config.toml"}
        with open(home / "output", "wb") as output:
            worker = subprocess.Popen([SIDEBRANCH, "worker"], env=env, stdout=output, stderr=output)
        self.workers[name] = worker
        wait_until(lambda: "Ready" in self.output(name) or worker.poll() is not None, "the worker")
        assert worker.poll() is None, self.output(name)

    def output(self, name):
        return self.world.read("output", self.world.root / name)

    def start(self, command, **arguments):
        return self.world.start(command, runner="cluster", **arguments)

    def run(self, command, **arguments):
        return self.world.wait(self.start(command, **arguments).id)

    def remote_refs(self):
        return self.world.git("for-each-ref", "--format=%(refname)", cwd=self.remote).split()

    def close(self):
        for worker in self.workers.values():
            worker.kill()
            worker.wait()
