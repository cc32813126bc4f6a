"""A job's steps, beside the same steps in plain git."""

import itertools
import subprocess
import time
from functools import partial

from benchmarks.releases import side_by_side
from benchmarks.setting import compare, file_name, generate_repository, timed

CLOCK = "date +%s.%N"
_edits = itertools.count()


def edit_ten_files():
    """Each call edits other files than the 99 before it."""
    first = next(_edits) % 100 * 10
    names = " ".join(file_name(number) for number in range(first, first + 10))
    return f"for name in {names}; do echo edited >> $name; done"


class ByHand:
    def __init__(self, world):
        self.git, self.folder = world.git, world.root / "by-hand"

    def add(self):
        self.git("worktree", "add", "-b", "by-hand", self.folder)

    def edit(self):
        subprocess.run(["sh", "-c", edit_ten_files()], cwd=self.folder, check=True)

    def commit(self):
        self.git("add", "-A", cwd=self.folder)
        self.git("commit", "-m", "Edit", cwd=self.folder)

    def remove(self):
        self.git("worktree", "remove", self.folder)
        self.git("branch", "-D", "by-hand")

    def time_start(self):
        seconds = timed(self.add)
        self.remove()
        return seconds

    def time_settle(self):
        self.add()
        self.edit()
        seconds = timed(self.commit)
        self.remove()
        return seconds

    def whole_loop(self):
        self.add()
        self.edit()
        self.commit()
        self.git("diff", "main...by-hand")
        self.git("merge", "--squash", "by-hand")
        self.git("commit", "-m", "Edit")
        self.remove()


class Delegated:
    def __init__(self, server):
        self.server = server

    def time_start(self):
        began = time.time()
        return float(self.server.run(CLOCK)["summary"]) - began

    def time_settle(self):
        job = self.server.run(f"{edit_ten_files()}; {CLOCK}")
        seconds = time.time() - float(job["summary"])
        self.server.ok("discard_job", job_id=job["id"])
        return seconds

    def review_and_merge(self, job_id):
        assert len(self.server.ok("review_job", job_id=job_id)["files"]) == 10
        self.server.ok("get_job_diff", job_id=job_id)
        assert self.server.ok("merge_job", job_id=job_id)["commit"]

    def whole_loop(self):
        self.review_and_merge(self.server.run(edit_ten_files())["id"])

    def many(self, count):
        prompts = [edit_ten_files() for _ in range(count)]
        calls = [self.server.begin("start_job", prompt=each, agent="shell") for each in prompts]
        ids = [call.result().structured_content["job"]["id"] for call in calls]
        self.server.ok("await_jobs", job_ids=ids, timeout_seconds=100)
        for job_id in ids:
            self.review_and_merge(job_id)


def _compare_loops(world, files, ours, by_hand, target, rounds):
    for each in ours:
        each.whole_loop()  # from now on it is warm
    loops = [partial(timed, each.whole_loop) for each in ours]
    title = f"start, edit 10 files, review, merge, {files:,} files"
    compare(world, title, loops, partial(timed, by_hand.whole_loop), target, rounds)


def small(world, rounds):
    with side_by_side(world, partial(generate_repository, world, 1000)) as releases:
        ours = [Delegated(each.server) for each in releases]
        _compare_loops(world, 1000, ours, ByHand(world), 1.5, rounds)


def many(world, rounds):
    world.configure("max_running = 32")
    with side_by_side(world, partial(generate_repository, world, 1000)) as releases:
        compare(
            world,
            "32 jobs at once, 1,000 files",
            [partial(timed, partial(Delegated(each.server).many, 32)) for each in releases],
            lambda: sum(timed(ByHand(world).whole_loop) for _ in range(32)),
            3,
            min(rounds, 3),
        )


def large(world, rounds, files=20_000, targets=(0.25, 0.5, 1, 1.1)):
    size = f"{files:,} files"
    with side_by_side(world, partial(generate_repository, world, files)) as releases:
        ours, by_hand = [Delegated(each.server) for each in releases], ByHand(world)
        _compare_loops(world, files, ours, by_hand, targets[1], rounds)
        starts = ([each.time_start for each in ours], by_hand.time_start)
        compare(world, f"start to first command, {size}, spare ready", *starts, targets[0], rounds)
        settles = ([each.time_settle for each in ours], by_hand.time_settle)
        compare(world, f"agent's exit to `await_jobs`, {size}", *settles, targets[2], rounds)
        world.configure("spare_worktrees = false")
        compare(world, f"start to first command, {size}, no spare", *starts, targets[3], rounds)


def huge(world, rounds):
    large(world, min(rounds, 3), 200_000, [None] * 4)
