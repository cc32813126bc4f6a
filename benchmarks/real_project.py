"""Waiting for dependencies on a real project, beside `git worktree add` and the install by hand."""

import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.loop import CLOCK, Delegated
from benchmarks.setting import await_quiet, compare, refills, report, timed
from orchestrator.checkouts.toolchains import TopLevel, find_toolchains
from sandbox.system.deletion import disk_usage
from sandbox.system.process import adopt_orphans
from tests.support.commands import Counter, trust
from tests.support.mcp import connect
from tests.support.world import wait_until

_numbers = itertools.count()
_adding = threading.Lock()  # two `git worktree add` at once can fail


class Project:
    """It has the setup that `init` proposes, and a check that takes no time."""

    def __init__(self, world, server):
        self.world, self.server, self.runs = world, server, Counter(world, "runs")
        self.toolchain = find_toolchains(TopLevel.of_folder(world.repo))[0]
        # Only a tree with both files fails, so the bad job passes in its own worktree.
        check = f"{self.runs.command}; ! test -e bad -a -e moved"
        trust(
            world,
            f"setup = {json.dumps(self.toolchain.setup)}\n"
            f"setup_inputs = {json.dumps(self.toolchain.setup_inputs)}\n"
            f"checks.trivial = {json.dumps(check)}\n",
        )

    def by_hand(self, count=1):
        folders = [self.world.root / f"by-hand-{number}" for number in range(count)]

        def add_and_install(folder):
            with _adding:
                self.world.git("worktree", "add", "--detach", folder)
            setup = ["sh", "-c", self.toolchain.setup]
            subprocess.run(setup, cwd=folder, check=True, capture_output=True)

        with ThreadPoolExecutor(count) as pool:
            seconds = timed(lambda: list(pool.map(add_and_install, folders)))
        for folder in folders:
            self.world.git("worktree", "remove", "--force", folder)
        return seconds

    def start_four(self):
        began = time.time()
        calls = [self.server.begin("start_job", prompt=CLOCK, agent="shell") for _ in range(4)]
        ids = [call.result().structured_content["job"]["id"] for call in calls]
        return max(float(self.server.wait(each)["summary"]) for each in ids) - began

    def _jobs_behind_the_target(self, names):
        self.world.git("rm", "-q", "--ignore-unmatch", "moved")
        self.world.git("commit", "-qm", "Move", "--allow-empty")
        ids = [self.server.run(f"touch {name}")["id"] for name in names]
        self.world.commit({"moved": ""})
        await_quiet(self.world)
        return ids

    def merge(self):
        [job_id] = self._jobs_behind_the_target([f"file-{next(_numbers)}"])
        before = self.runs.count
        seconds = timed(lambda: self.server.ok("merge_job", job_id=job_id))
        assert self.runs.count == before + 1
        return seconds

    def runs_to_land(self, *, bad):
        names = [f"file-{next(_numbers)}" for _ in range(8)]
        names[2] = "bad" if bad else names[2]
        ids, before = self._jobs_behind_the_target(names), self.runs.count
        while (queued := self.server.ok("merge_jobs", job_ids=ids))["pending"]:
            pass
        assert sum("error" in each for each in queued["results"]) == bad
        return self.runs.count - before

    def refill_seconds(self):
        """The processor time of making one spare, with all that it starts."""
        await_quiet(self.world)
        adopt_orphans()  # so that the ended process still shows its times
        self.server.run("true")
        [process] = wait_until(lambda: refills(self.world))  # its supervisor, which first pauses
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE, timeout=900)
        return sum(process.cpu_times()[:4])


def measure(world, rounds, source):
    world.git("clone", "-q", source, world.repo, cwd=world.root)
    with connect(world) as server:
        project, ours = Project(world, server), Delegated(server)
        name = f"{source.name}, `{project.toolchain.setup}`"
        project.by_hand()  # each side's cache is warm from now on
        project.merge()
        for title, mine, baseline, target in (
            ("start to first command", ours.time_start, project.by_hand, 0.1),
            ("merge after the target moved", project.merge, project.by_hand, 0.3),
            ("four starts at once", project.start_four, lambda: project.by_hand(4), 0.8),
        ):
            compare(world, f"{name}: {title}", mine, baseline, target, rounds)
        report(f"{name}: to land 8 good jobs", project.runs_to_land(bad=False), "runs", 1)
        report(f"{name}: the same with one bad job", project.runs_to_land(bad=True), "runs", 5)
        await_quiet(world)
        notes = [json.loads(each.read_bytes()) for each in world.state.glob("spares/*/*.json")]
        size = sum(disk_usage(world.root / note["worktree"]) for note in notes)
        report(f"{name}: {len(notes)} worktrees kept ready", size / 2**20, "MiB", None)
        report(f"{name}: making a spare", project.refill_seconds(), "processor seconds", None)
