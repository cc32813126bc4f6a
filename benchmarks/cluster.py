"""What a job costs on two workers beside a local one. Server and workers share this machine."""

import os
import statistics
import time

import psutil

from benchmarks.loop import edit_ten_files
from benchmarks.setting import compare, cpu_seconds, generate_repository, timed
from tests.support.cluster import Cluster, temporal_server
from tests.support.mcp import connect
from tests.support.tools import require

TEMPORAL = require("temporal")  # looked for while PATH is whole


def _batch(server, count, runner):
    arguments = {"agent": "shell", "runner": runner}
    ids = [
        server.ok("start_job", prompt=edit_ten_files(), **arguments)["job"]["id"]
        for _ in range(count)
    ]
    while (result := server.ok("await_jobs", job_ids=ids, timeout_seconds=100))["pending_ids"]:
        pass
    assert {job["files_changed"] for job in result["jobs"]} == {10}


def _held(world, server, temporal, count):
    """What waiting jobs cost Temporal and the caller: these have no worker."""
    for _ in range(count):
        server.ok("start_job", prompt="Wait", agent="nobody", runner="cluster")
    [follower] = world.processes("orchestrator.cluster.follower")
    time.sleep(5)
    before = [cpu_seconds([each]) for each in (temporal, follower)]
    time.sleep(10)
    return [
        (cpu_seconds([each]) - was) * 10
        for each, was in zip((temporal, follower), before, strict=True)
    ], follower


def cluster(world, rounds):
    generate_repository(world, 1000)
    with temporal_server(world.root, TEMPORAL) as address:
        os.environ["TEMPORAL_ADDRESS"] = address
        [temporal] = [each for each in psutil.Process().children() if each.name() == "temporal"]
        workers = Cluster(world)
        world.configure('[agents.nobody]\ncommand = ["true"]\n')
        for name in ("one", "two"):
            workers.add_worker(name, "max_running = 4")
        with connect(world) as server:
            _batch(server, 8, "cluster")
            for count, repeats in ((1, rounds), (20, 3), (200, 1)):
                spent = []

                def remote(count=count, spent=spent):
                    before = cpu_seconds([temporal])
                    seconds = timed(lambda: _batch(server, count, "cluster"))
                    spent.append((cpu_seconds([temporal]) - before) / count)
                    return seconds / count

                def local(count=count):
                    return timed(lambda: _batch(server, count, "local")) / count

                compare(
                    world, f"cluster beside local, per job of {count}", remote, local, None, repeats
                )
                milliseconds = statistics.median(spent) * 1000
                print(f"| Temporal's CPU per job of {count} | {milliseconds:.0f} ms | | | |")
            for total, more in ((20, 20), (200, 180)):
                (server_cpu, follower_cpu), follower = _held(world, server, temporal, more)
                memory = follower.memory_full_info().pss / (1 << 20)
                print(
                    f"| following {total} jobs | caller {follower_cpu:.0f}% CPU, {memory:.0f} MiB;"
                    f" Temporal {server_cpu:.0f}% CPU | | | |"
                )
