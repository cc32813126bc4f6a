"""Waiting for dependencies on a real project, beside `git worktree add` and the install by hand."""

import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from benchmarks.loop import CLOCK, Delegated
from benchmarks.releases import side_by_side
from benchmarks.setting import await_quiet, compare, refills, report, timed
from orchestrator.checkouts.toolchains import TopLevel, find_toolchains
from sandbox.system.deletion import disk_usage
from sandbox.system.process import adopt_orphans
from tests.support.commands import Counter
from tests.support.world import wait_until

_numbers = itertools.count()
_adding = threading.Lock()  # two `git worktree add` at once can fail


class Project:
    """A release's clone of the project. With no `checks`, it has one that takes no time."""

    def __init__(self, release, setup, checks):
        self.release, self.world, self.server = release, release.world, release.server
        self.runs, self.checks = Counter(self.world, "runs"), checks
        toolchain = find_toolchains(TopLevel.of_folder(release.repo))[0]
        self.setup = setup or toolchain.setup
        # Only a tree with both files fails, so the bad job passes in its own worktree.
        trivial = f"{self.runs.command}; ! test -e bad -a -e moved"
        self.inputs = toolchain.setup_inputs
        self.declare(checks or [trivial])
        self.sources = release.git("ls-files", "src/*.py", "lib/*.js").split()

    def declare(self, checks, paths=None):
        lines = {"setup": self.setup, "setup_inputs": self.inputs}
        for number, each in enumerate(checks):
            key = f"checks.c{number}"
            lines |= {f"{key}.run": each, f"{key}.paths": paths} if paths else {key: each}
        text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in lines.items())
        self.release.commit({".sidebranch.toml": text})
        self.release.cli("trust", "--yes")

    def _edits(self, count):
        """Return commands that each add a comment to another source file."""
        marks = {path: "#" if path.endswith(".py") else "//" for path in self.sources[-count:]}
        return [f"echo '{mark} {next(_numbers)}' >> {path}" for path, mark in marks.items()]

    def _move_target(self):
        with _adding:
            self.release.commit({"moved": f"{next(_numbers)}\n"})

    def by_hand(self, count=1):
        folders = [self.world.root / f"by-hand-{number}" for number in range(count)]
        seconds = timed(lambda: _at_once(self._add_and_install, folders))
        for folder in folders:
            self.world.git("worktree", "remove", "--force", folder)
        return seconds

    def _add_and_install(self, folder):
        with _adding:
            self.world.git("worktree", "add", "--detach", folder)
        _shell(self.setup, folder)

    def land_by_hand(self, count):
        def land(edit):
            self._add_and_install(folder := self.world.root / f"by-hand-{next(_numbers)}")
            self._move_target()
            _shell(" && ".join([edit, "git commit -qam Edit", *self.checks]), folder)
            with _adding:
                self.world.git("merge", "--squash", self.world.git("rev-parse", "HEAD", cwd=folder))
                self.world.git("commit", "-m", "Edit")
                self.world.git("worktree", "remove", "--force", folder)

        return timed(lambda: _at_once(land, self._edits(count)))

    def land(self, count):
        began, server = time.perf_counter(), self.server
        calls = [
            server.begin("start_job", prompt=each, agent="shell") for each in self._edits(count)
        ]
        ids = [call.result().structured_content["job"]["id"] for call in calls]
        self._move_target()
        while server.ok("await_jobs", job_ids=ids).get("pending_ids"):
            pass
        while (queued := server.ok("merge_jobs", job_ids=ids)).get("pending"):
            pass
        assert all(each.get("commit") for each in queued["results"]), queued
        return time.perf_counter() - began

    def start_four(self):
        began = time.time()
        calls = [self.server.begin("start_job", prompt=CLOCK, agent="shell") for _ in range(4)]
        ids = [call.result().structured_content["job"]["id"] for call in calls]
        return max(float(self.server.wait(each)["summary"]) for each in ids) - began

    def _jobs_behind_the_target(self, names):
        self.release.git("rm", "-q", "--ignore-unmatch", "moved")
        self.release.git("commit", "-qm", "Move", "--allow-empty")
        ids = [self.server.run(f"touch {name}")["id"] for name in names]
        self.release.commit({"moved": ""})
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


def _shell(command, folder):
    subprocess.run(["sh", "-c", command], cwd=folder, check=True, capture_output=True)


def _at_once(action, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        list(pool.map(action, arguments))


def measure(world, rounds, source, setup, checks):
    world.share_folder()
    with side_by_side(world, partial(world.git, "clone", "-q", source, cwd=world.root)) as releases:
        projects = [Project(each, setup, checks) for each in releases]
        project, name = projects[0], source.name
        project.by_hand()  # each side's cache is warm from now on
        if checks:
            for each in projects:
                each.land(1)
            for title, count, target in (("a checked landing", 1, 0.8), ("four at once", 4, 0.6)):
                ours = [partial(each.land, count) for each in projects]
                by_hand = partial(project.land_by_hand, count)
                compare(world, f"{name}: {title}", ours, by_hand, target, rounds)
            project.declare(checks, ["*", "!/moved"])
            project.land(1)
            sides = partial(project.land, 1), partial(project.land_by_hand, 1)
            return compare(world, f"{name}: a checked landing, with `paths`", *sides, None, rounds)
        for each in projects:
            each.merge()
        starts = [Delegated(each.server).time_start for each in projects]
        merges, fours = [each.merge for each in projects], [each.start_four for each in projects]
        for title, ours, baseline, target in (
            ("start to first command", starts, project.by_hand, 0.1),
            ("merge after the target moved", merges, project.by_hand, 0.3),
            ("four starts at once", fours, partial(project.by_hand, 4), 0.8),
        ):
            compare(world, f"{name}: {title}", ours, baseline, target, rounds)
        report(f"{name}: to land 8 good jobs", project.runs_to_land(bad=False), "runs", 1)
        report(f"{name}: the same with one bad job", project.runs_to_land(bad=True), "runs", 5)
        await_quiet(world)
        notes = [json.loads(each.read_bytes()) for each in world.state.glob("spares/*/*.json")]
        size = sum(disk_usage(world.root / note["worktree"]) for note in notes)
        report(f"{name}: {len(notes)} worktrees kept ready", size / 2**20, "MiB", None)
        report(f"{name}: making a spare", project.refill_seconds(), "processor seconds", None)
