"""Several jobs land on one run of their checks, and the target sees only checked trees."""

import json

import pytest

from orchestrator.tasks import task
from tests.support.commands import Counter
from tests.support.tools import IS_LONG
from tests.support.world import codes, refused, wait_until

CHECK = "! cat bad* 2>/dev/null && { test ! -e broken || test -e repair; }"


class Queue:
    """Its jobs pass in their own worktrees, where `armed` is missing."""

    def __init__(self, world):
        self.world, self.runs = world, Counter(world, "runs")
        self.check = f"test -e armed || exit 0; {self.runs.command}; {CHECK}"

    def jobs(self, *names, broken=False):
        world = self.world
        started = [world.start(f"echo {n} > {n}", name=n, checks=[self.check]) for n in names]
        jobs = [world.wait(job.id) for job in started]
        self.start = world.commit({"armed": "", **({"broken": ""} if broken else {})})
        return jobs

    def merge(self, jobs, **arguments):
        while (queued := self.world.api.merge_jobs([j.id for j in jobs], **arguments)).pending:
            pass
        assert [each.job_id for each in queued.results] == [job.id for job in jobs]
        return {job.name: each for job, each in zip(jobs, queued.results, strict=True)}

    @property
    def landed(self):
        log = self.world.git("log", "--reverse", "--format=", "--name-only", f"{self.start}..main")
        return log.split()


@pytest.fixture
def queue(world):
    return Queue(world)


def test_good_jobs_land_in_one_move_and_are_undone_in_one(world, queue, edit_line):
    jobs = queue.jobs("a", "b", "c")
    edit_line(world, 3, "mine")
    world.write({"b": "b\n"})
    world.git("add", "b")  # the same as that job's, and so to stay
    results = queue.merge(jobs)
    assert (queue.runs.count, queue.landed) == (1, ["a", "b", "c"])
    assert world.git("rev-parse", "main@{1}") == queue.start
    commits = world.git("rev-list", "--reverse", f"{queue.start}..main").split()
    assert [each.commit for each in results.values()] == commits
    assert results["a"].model_dump().keys() == {"job_id", "name", "commit", "operation_id"}
    assert all(world.job(job.id).checks_passed for job in jobs)
    world.assert_nothing_left()

    [batch] = json.loads(world.cli("--json", "history").stdout)["operations"]
    assert batch["description"] == "Squashed a, b, c into main"
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(results["a"].operation_id)
    assert f"operation {batch['operation_id']} takes back whole" in caught.value.message
    assert world.api.undo_operation(results["c"].operation_id).description == "Squashed c into main"
    assert queue.landed == ["a", "b"]
    assert "Undid: Squashed a, b into main" in world.cli("undo").stdout
    assert (queue.landed, world.git("rev-parse", "main@{1}")) == ([], results["b"].commit)
    assert world.git("status", "-s").splitlines() == [" M app.txt", "A  b"]
    assert [world.job(job.id).review for job in jobs] == ["pending"] * 3


def test_one_bad_job_of_eight_costs_at_most_five_runs_wherever_it_is(world, queue):
    bad, *good = queue.jobs("bad", *"abcdefg")
    for place in range(8) if IS_LONG else (0, 7):
        before = queue.runs.count
        results = queue.merge([*good[:place], bad, *good[place:]], dry_run=place != 7)
        assert [name for name, each in results.items() if each.error] == ["bad"]
        assert results["bad"].error["code"] == "CHECKS_FAILED"
        assert results["bad"].error["checks"][0]["output"] == "bad\n"
        assert queue.runs.count - before <= 5
        assert queue.landed == (list("abcdefg") if place == 7 else [])
        if place != 7:  # or the passes so far would spare it runs
            queue.start = world.commit({"armed": str(place)})


def test_a_broken_target_is_blamed_on_no_job_and_can_be_repaired(world, queue):
    a, b, repair, bad = queue.jobs("a", "b", "repair", "bad", broken=True)
    for each in queue.merge([a, b]).values():
        assert each.error["target_fails"]
        assert "main fails" in each.error["message"]
    assert queue.landed == []
    results = queue.merge([a, bad, b, repair])
    assert queue.landed == ["repair", "a", "b"]
    assert "target_fails" not in results["bad"].error
    assert world.git("rev-parse", "main@{1}") == queue.start


def test_each_jobs_own_check_holds_for_those_above_it(world):
    first = world.run("touch a", checks=["test -e a -a -e app.txt"])
    remover, other = world.run("rm app.txt"), world.run("touch c", checks=["test -e c"])
    dependent = world.run("touch d", after=[remover.id])
    results = world.api.merge_jobs([dependent.id, first.id, other.id, "nobody", remover.id]).results
    errors = {each.job_id: each.error and each.error["code"] for each in results}
    # Above the remover, which goes first for its dependent, it is the first job that fails.
    assert errors == {
        "nobody": "JOB_NOT_FOUND",
        **dict.fromkeys([remover.id, dependent.id, other.id]),
        first.id: "CHECKS_FAILED",
    }
    assert world.git("ls-files").split() == ["README.md", "c", "d"]


def test_a_job_that_only_conflicts_with_a_bad_one_lands_and_a_dependent_does_not(world, queue):
    bad = world.run("echo 1 > app.txt; touch bad", name="bad", checks=[queue.check])
    dependent = world.run("touch d", name="dependent", after=[bad.id])
    rival = world.run("echo 2 > app.txt", name="rival", checks=[queue.check])
    third = world.run("echo 3 > app.txt", name="third")
    queue.jobs()
    results = queue.merge([bad, dependent, rival, third])
    assert {name: each.error and each.error["code"] for name, each in results.items()} == {
        "bad": "CHECKS_FAILED",
        "dependent": "DEPENDENCY_UNMERGED",
        "rival": None,
        "third": "MERGE_CONFLICT",
    }
    assert world.read("app.txt") == "2\n"


@pytest.mark.quick
def test_heads_targets_and_the_commands_fields(world):
    world.git("branch", "other")
    a, b, c = world.run("touch a"), world.run("touch b", target="other"), world.run("touch c")
    with refused("INVALID_ARGUMENT"):
        world.api.merge_jobs([a.id], expected_heads={b.id: b.head_commit})
    heads = {a.id: a.head_commit, c.name: a.head_commit}
    results = world.api.merge_jobs([a.id, c.id], expected_heads=heads, dry_run=True).results
    assert [each.error and each.error["code"] for each in results] == [None, "HEAD_MOVED"]
    done = json.loads(world.cli("--json", "merge", a.id, b.id, c.id, "-s", "merge").stdout)
    assert [each["job"]["review"] for each in done["results"]] == ["merged"] * 3
    assert world.git("log", "--first-parent", "--format=%P", "-2").count(" ") == 2
    assert world.git("ls-tree", "--name-only", "other").split() == ["README.md", "app.txt", "b"]


def test_of_rival_attempts_the_first_that_lands_discards_the_others(world, queue):
    attempts = world.api.start_attempts("touch $SIDEBRANCH_JOB_ID", ["shell"] * 2, checks=["true"])
    first, second = (world.wait(job.id) for job in attempts.jobs)
    queue.jobs()
    world.cli("merge", first.id, second.id, "--discard-other-attempts")
    assert (queue.landed, world.job(second.id).review) == ([first.id], "discarded")


@pytest.fixture
def held(world, queue, monkeypatch):
    """Three jobs whose queue is pending, until the file `go` is there."""
    queue.check += f" && until test -e {world.share_folder()}/go; do sleep 0.05; done"
    jobs = queue.jobs("a", "b", "c")
    monkeypatch.setattr(task, "PATIENCE_SECONDS", 0)
    queued = world.api.merge_jobs([job.id for job in jobs])
    assert (queued.results, queued.pending) == ([], True)
    wait_until(lambda: queue.runs.count, "the checks to begin")
    assert world.api.merge_jobs([job.id for job in jobs]).progress.startswith("Check: test -e")
    return jobs


def test_a_kill_takes_only_its_job_out_and_the_outcome_waits_for_the_caller(world, queue, held):
    world.api.kill_job(held[0].id)
    world.write({"go": ""}, world.share_folder())
    wait_until(lambda: not world.processes(), "the queue to end")
    assert queue.landed == ["b", "c"]
    results = queue.merge(held)
    assert results["a"].error["code"] == "INTERRUPTED"
    assert results["c"].commit == world.git("rev-parse", "main")


def test_what_changes_during_the_checks_is_checked_or_left_out(world, queue, held):
    world.write({"unreviewed": ""}, held[1].worktree)
    queue.start = world.commit({"moved": ""})
    world.write({"go": ""}, world.share_folder())
    assert queue.merge(held)["b"].error["code"] == "HEAD_MOVED"
    assert (queue.landed, queue.runs.count) == (["a", "c"], 2)
    assert codes(world.job(held[1].id).warnings) == ["CHECKS_STALE"]
