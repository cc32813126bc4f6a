"""Many servers and a busy user on one repository."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.proofs.observing import assert_sound, files_in
from tests.support.mcp import connect
from tests.support.tools import IS_LONG
from tests.support.world import wait_until

JOBS, SERVERS = (32, 4) if IS_LONG else (12, 3)


@contextmanager
def servers_in(world, count):
    with ExitStack() as stack:
        yield [stack.enter_context(connect(world)) for _ in range(count)]


def results_of(calls):
    results = [call.result(280) for call in calls]
    assert [each.structured_content for each in results if each.is_error] == []
    return [each.structured_content for each in results]


@contextmanager
def committing_user(world):
    """Yields the list of the commits that git told the user it had made."""
    made, stop = [], threading.Event()

    def git(*args):
        """As with two git commands of their own, the user tries again if one was in the way."""
        result = subprocess.run(["git", "-C", world.repo, *args], capture_output=True, text=True)
        assert result.returncode == 0 or "lock" in result.stderr, result
        return result.returncode == 0

    def commit():
        while not stop.wait(0.05):
            name = f"user-{len(made)}"
            world.write({f"{name}.txt": f"{name}\n"})
            wait_until(lambda name=name: git("add", f"{name}.txt"), "the user's add")
            wait_until(lambda name=name: git("commit", "-qm", name), "the user's commit")
            made.append(name)

    with ThreadPoolExecutor(1) as pool:
        user = pool.submit(commit)
        try:
            yield made
        finally:
            stop.set()
            user.result()


def test_jobs_from_many_servers_all_land_while_the_user_commits(world):
    world.configure(f"max_running = {JOBS}\n")
    world.write({"app.txt": world.read("app.txt") + "uncommitted\n"})
    names = [f"job-{number}" for number in range(JOBS)]
    gate = world.root / "gate"
    os.mkfifo(gate)

    with servers_in(world, SERVERS) as servers:
        starts = [
            servers[number % SERVERS].begin(
                "start_job", prompt=f"echo {name} > {name}.txt; read go < {gate}", agent="shell"
            )
            for number, name in enumerate(names)
        ]
        ids = [each["job"]["id"] for each in results_of(starts)]
        with gate.open("r+b", buffering=0) as opener:
            wait_until(
                lambda: len(list(world.state.glob("worktrees/*/*/job-*.txt"))) == JOBS,
                "all jobs to run at once",
                timeout=200,
            )
            opener.write(b"\n" * JOBS)
            jobs = servers[0].ok("await_jobs", job_ids=ids, timeout_seconds=110)["jobs"]
        assert [(job["status"], job["files_changed"]) for job in jobs] == [("completed", 1)] * JOBS

        with committing_user(world) as made:
            merges = [
                servers[(number + 1) % SERVERS].begin("merge_job", job_id=job_id, message=name)
                for number, (job_id, name) in enumerate(zip(ids, names, strict=True))
            ]
            merged = results_of(merges)

    assert made
    assert {each["commit"] for each in merged} <= set(world.git("rev-list", "main").split())
    # Each commit adds its own file and nothing else, so none has undone another.
    log = world.git("log", "--format=%x00%s", "--name-status", "main").split("\0")[1:-1]
    expected = [[name, "A", f"{name}.txt"] for name in (*names, *made)]
    assert sorted(entry.split() for entry in log) == sorted(expected)
    assert len(files_in(world.repo)) == 2 + len(expected)
    assert world.git("status", "--porcelain") == " M app.txt"
    assert world.read("app.txt").endswith("uncommitted\n")
    world.assert_nothing_left()
    assert_sound(world)


def test_two_merges_of_one_job_make_one_commit(world):
    with servers_in(world, 2) as servers:
        for number, options in enumerate([{}, {"keep": True}, {"strategy": "merge"}]):
            job, before = world.run(f"echo new > {number}.txt"), world.git("rev-parse", "main")
            calls = [each.begin("merge_job", job_id=job.id, **options) for each in servers * 2]
            results = [call.result(120).structured_content for call in calls]
            refusals = [each["error"]["code"] for each in results if "error" in each]
            assert refusals == ["NOTHING_TO_MERGE"] * 3
            commits = [each["commit"] for each in results if "error" not in each]
            assert world.git("rev-list", "--first-parent", f"{before}..main").split() == commits
    assert world.git("status", "--porcelain") == ""
    assert_sound(world)
