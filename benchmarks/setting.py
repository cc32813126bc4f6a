"""What the benchmarks run in: a throw-away HOME, generated repositories, and a quiet machine."""

import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.world import World, wait_until

# PATH holds only these, so no agent CLI can be found.
PROGRAMS = ("git", "bwrap", "bash", "sh", "env", "date", "sleep", "head", "yes", "sed")
PROGRAMS += ("touch", "cat", "rm")
FILE_BYTES = 4096


@contextmanager
def isolated_world(*, can_install=False):
    before = dict(os.environ)
    world = World(Path(tempfile.mkdtemp(prefix="benchmark-")).resolve())
    programs = world.home / "bin"
    programs.mkdir(parents=True)
    for name in PROGRAMS:
        (programs / name).symlink_to(shutil.which(name) or sys.exit(f"{name} is needed on PATH"))
    os.environ.clear()
    os.environ.update(world.variables(), PATH=str(programs))
    if can_install:
        _lend_installers(programs, before)
    world.confinement = "required"
    world.furnish()
    try:
        yield world
    finally:
        world.clear_away()
        os.environ.clear()
        os.environ.update(before)


def _lend_installers(programs, variables):
    search = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
    # uv may lie in our virtualenv, which an earlier release's confinement would not show.
    for name, lend in (("node", os.symlink), ("npm", os.symlink), ("uv", shutil.copy)):
        if found := shutil.which(name, path=search):
            lend(found, programs / name)
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    ways_out = re.compile(r"(?i).*(_proxy|_certs?|_cert_file|_registry|_index)")
    os.environ.update({name: each for name, each in variables.items() if ways_out.fullmatch(name)})
    os.environ.update(npm_config_audit="false", npm_config_update_notifier="false")


def file_name(number):
    return f"package_{number // 2000}/part_{number // 50}/file_{number}.txt"


def generate_repository(world, files, path=None):
    """One commit of 4 KB text files, 50 to a folder."""
    path, chance = path or world.repo, random.Random(0)
    world.git("init", "-q", path, cwd=world.root)
    with subprocess.Popen(
        ["git", "-C", path, "fast-import", "--quiet"], stdin=subprocess.PIPE
    ) as git:
        git.stdin.write(
            b"commit refs/heads/main\ncommitter B <b@example.invalid> 0 +0000\ndata 0\n"
        )
        for number in range(files):
            text = chance.randbytes(FILE_BYTES * 32 // 65).hex("\n", 32) + "\n"
            entry = f"M 100644 inline {file_name(number)}\ndata {len(text)}\n{text}\n"
            git.stdin.write(entry.encode())
    world.git("reset", "-q", "--hard", cwd=path)
    age_index(world, path)


def age_index(world, path=None):
    """As in a checkout that has been in use: git rereads every file as new as its index."""
    time.sleep(1.1)
    world.git("update-index", "--refresh", "--force-write-index", cwd=path)


def cpu_seconds(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def refills(world):
    """Return the processes that work for the pool. Only they run at the lowest priority."""
    found = []
    for process in world.processes():
        with suppress(psutil.Error):
            found += [process] * (process.nice() == 19 and "sandbox.trash" not in process.cmdline())
    return found


def await_quiet(world):
    """Let background work end, so that it slows neither us nor the baseline."""

    def is_quiet():
        before = {each.pid: cpu_seconds([each]) for each in world.processes()}
        time.sleep(0.7)
        busy = world.processes("sandbox.trash") or refills(world)
        after = {each.pid: cpu_seconds([each]) for each in world.processes()}
        return (
            not busy
            and before.keys() == after.keys()
            and (sum(after.values()) - sum(before.values()) < 0.03)
        )

    wait_until(is_quiet, "background work to end", timeout=900)
    os.sync()


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


HEADING = (
    "| Measure | sidebranch | Baseline | Ratio (range) | Last release | Target |\n"
    "| --- | --: | --: | --: | --: | --- |"
)


def compare(world, title, ours, baseline, target, rounds):
    """Print the medians of measures that take turns. Each returns seconds.

    `ours` is one measure, or a list with this checkout's and then the last release's.
    """
    measures = [baseline, *(ours if isinstance(ours, list) else [ours])]
    samples = [[] for _ in measures]
    for _ in range(rounds):
        for measure, seconds in zip(measures, samples, strict=True):
            await_quiet(world)
            seconds.append(measure())
    theirs, mine, *earlier = samples
    base = statistics.median(theirs)

    def ratio(seconds):
        middle = statistics.median(seconds)
        return f"{middle / base:.2f}x ({min(seconds) / base:.2f}-{max(seconds) / base:.2f})"

    is_met = target and statistics.median(mine) / base <= target
    cells = [
        *(
            title,
            f"{statistics.median(mine) * 1000:,.0f} ms",
            f"{base * 1000:,.0f} ms",
            ratio(mine),
        ),
        # Slower only if the two ranges do not overlap.
        "".join(ratio(each) + ", now SLOWER" * (min(mine) > max(each)) for each in earlier),
        "" if target is None else f"≤ {target:g}x {'met' if is_met else 'MISSED'}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def report(title, value, unit, target):
    verdict = "" if target is None else f"≤ {target:g} {'met' if value <= target else 'MISSED'}"
    print(f"| {title} | {value:.1f} {unit} | | | | {verdict} |", flush=True)
