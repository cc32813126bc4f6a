"""Start-up time, memory and idle CPU."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import psutil

from benchmarks.loop import Delegated, edit_ten_files
from benchmarks.releases import side_by_side
from benchmarks.setting import await_quiet, compare, cpu_seconds, generate_repository, report, timed
from tests.support.mcp import connect, send
from tests.support.world import SIDEBRANCH, wait_until

BARE_SERVER = "from mcp.server import MCPServer; MCPServer('bare').run()"
MODULES = ("orchestrator.tasks.supervisor", "orchestrator.tasks.runner")


def _time_command(world, *command):
    return timed(lambda: subprocess.run(command, cwd=world.repo, check=True, capture_output=True))


def _time_to_tools(world, *command):
    client = {"name": "benchmark", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=world.repo, **pipes) as server:
        send(server, {"id": 1, "method": "initialize", "params": hello})
        server.stdout.readline()
        send(server, {"method": "notifications/initialized"})
        send(server, {"id": 2, "method": "tools/list"})
        assert "tools" in json.loads(server.stdout.readline())["result"]
        return time.perf_counter() - began


def start_up(world, rounds):
    with side_by_side(world, partial(generate_repository, world, 1000)) as releases:
        for each, number in product(releases, range(5)):
            each.server.run(f"echo new > {number}.txt", name=f"job-{number}")
    for words, target in ((["list"], 8), (["show", "job-4"], 12)):
        compare(
            world,
            f"`sidebranch {words[0]}`, 5 pending jobs",
            [partial(timed, partial(each.cli, *words)) for each in releases],
            lambda: _time_command(world, sys.executable, "-c", "pass"),
            target,
            rounds,
        )
    compare(
        world,
        "`serve` to its first `tools/list`",
        lambda: _time_to_tools(world, SIDEBRANCH, "serve"),
        lambda: _time_to_tools(world, sys.executable, "-c", BARE_SERVER),
        1.25,
        rounds,
    )


def _mebibytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / (1 << 20)


def _start(world, count, command):
    return [world.start(command).id for _ in range(count)]


def footprint(world, _rounds):
    generate_repository(world, 1000)
    world.configure("max_running = 16")
    gate = world.share_folder() / "go"
    flood = f"until [ -e {gate} ]; do sleep 1; done; yes {'x' * 99} | head -c 200000000"
    [loud] = _start(world, 1, flood)
    wait_until(lambda: world.job(loud).worktree)
    loud_ones = [each for module in MODULES for each in world.processes(module)]
    ids = _start(world, 15, "sleep 600")
    wait_until(lambda: all(world.job(each).worktree for each in ids))
    running = [each for module in MODULES for each in world.processes(module)]
    ids += _start(world, 16, "sleep 600")
    await_quiet(world)
    queued = [each for each in world.processes(MODULES[0]) if each not in running]
    report("memory per running job, of 16", _mebibytes(running) / 16, "MiB PSS", 45)
    report("memory per queued job, of 16", _mebibytes(queued) / 16, "MiB PSS", 8)

    with connect(world) as server:
        waits = [
            server.begin("await_jobs", job_ids=[each], timeout_seconds=600) for each in [loud, *ids]
        ]
        time.sleep(5)
        ours = [each for name in (*MODULES, "serve") for each in world.processes(name)]
        before = cpu_seconds(ours)
        time.sleep(20)
        report("idle CPU: 32 waits open, 32 jobs", (cpu_seconds(ours) - before) * 5, "%", 2)

        gate.touch()
        peak = 0
        while not waits[0].done():
            peak = max(peak, _mebibytes(loud_ones))
            time.sleep(0.05)
        assert world.job(loud).status == "completed"
        report("peak memory of a job that prints 200 MB", peak, "MiB PSS", 45)
        for wait in waits:
            wait.cancel()


def queue(world, _rounds):
    """One job runs, and the others wait for it."""
    generate_repository(world, 10)
    world.configure("max_running = 1")
    started = 0
    for count in (16, 64, 256):
        _start(world, count - started, "sleep 3600")
        started = count
        time.sleep(10)  # until each has dismissed the runner that it started ahead of need
        ours = [each for module in MODULES for each in world.processes(module)]
        before = _run_seconds(ours)
        time.sleep(20)
        report(f"idle CPU: {count} jobs, one running", (_run_seconds(ours) - before) * 5, "%", None)


def _run_seconds(processes):
    """To the nanosecond: each of them uses far less than a clock tick."""
    lines = (Path(f"/proc/{each.pid}/schedstat").read_bytes() for each in processes)
    return sum(int(line.split()[0]) for line in lines) / 1e9


def _peak_mebibytes(process):
    with suppress(OSError), open(f"/proc/{process.pid}/status", encoding="utf-8") as status:
        return sum(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
    return 0


def growth(world, _rounds):
    """Peak memory over one loop, without that of the git processes."""
    world.configure("spare_worktrees = false")
    for files in (20_000, 200_000):
        world.repo = world.root / f"repo-{files}"
        generate_repository(world, files)
        with connect(world) as server:
            job = server.ok("start_job", prompt=edit_ten_files(), agent="shell")["job"]
            wait_until(lambda: world.processes(MODULES[1]))
            [runner], peak = world.processes(MODULES[1]), 0
            while latest := _peak_mebibytes(runner):
                peak = latest
                time.sleep(0.01)
            Delegated(server).review_and_merge(job["id"])
            [process] = world.processes("serve")
            report(f"a job's runner, {files:,} files", peak, "MiB peak RSS", None)
            report(f"the server, {files:,} files", _peak_mebibytes(process), "MiB peak RSS", None)
