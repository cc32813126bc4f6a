"""Many jobs: the queue, dependencies, fallback and budgets."""

import pytest

from tests.support.stand_in import install_claude
from tests.support.world import HOLD, codes, refused, wait_until


def test_jobs_past_max_running_go_in_the_order_they_came(world):
    world.configure("max_running = 1")
    first, order = world.start_held(), world.share_folder() / "order"
    waiting = [world.start(f"echo {number} >> {order}") for number in range(4)]
    assert world.api.kill_job(waiting.pop(1).id).job.status == "killed"
    assert {world.job(job.id).status for job in waiting} == {"queued"}
    world.release(first)
    assert not world.api.await_jobs(timeout_seconds=120).pending_ids
    assert order.read_text(encoding="utf-8").split() == ["0", "2", "3"]


def test_a_job_that_waits_for_another_holds_no_slot(world):
    world.configure("max_running = 2")
    first = world.start_held()
    dependent = world.start("true", after=[first.id])
    assert world.run("echo passed").summary == "passed"
    result = world.api.await_jobs([first.id, dependent.id], timeout_seconds=0)
    assert [job.status for job in result.jobs] == ["running", "queued"]
    world.release(first)
    assert world.wait(dependent.id).status == "completed"


@pytest.mark.quick
def test_attempts_share_one_base(world):
    world.write({"plan.md": "the plan\n"})
    jobs = world.api.start_attempts("cp plan.md copy.md", ["shell", "shell"], name="try").jobs
    assert [job.name for job in jobs] == ["try-1", "try-2"]
    assert [world.wait(job.id).files_changed for job in jobs] == [1, 1]


def test_a_dependent_starts_from_the_combined_result_and_merges_after_it(world):
    world.write({"plan.md": "plan\n"})
    first, second = world.start_held("echo a > a"), world.run("echo b > b")
    empty = world.run("echo nothing")
    job = world.start("cat a b plan.md > c; ls", after=[first.id, second.id, empty.id])
    world.commit({"later.txt": "later\n"})
    world.release(first)
    job = world.wait(job.id)
    assert "later.txt" not in job.summary
    assert (job.files_changed, job.insertions, job.warnings) == (1, 3, [])
    with refused("DEPENDENCY_UNMERGED"):
        world.api.merge_job(job.id)
    for each in (first, second, job):
        world.api.merge_job(each.id)
    assert world.git("show", "--format=", "--name-only") == "c"
    world.assert_nothing_left()


def test_a_dependency_merged_during_the_wait_still_counts(world):
    first, second = world.run("echo a > a"), world.start_held()
    job = world.start("cat a", after=[first.id, second.id])
    world.api.merge_job(first.id)
    world.release(second)
    assert world.wait(job.id).summary == "a"


def test_a_chain_whose_first_link_was_squashed(world):
    first = world.run("echo one > README.md")
    second = world.run("echo two > README.md", after=[first.id])
    world.api.merge_job(first.id)
    assert world.run("cat README.md", after=[second.id]).summary == "two"


def test_a_dependent_gets_their_summaries_and_a_warning_of_a_later_follow_up(world):
    world.configure('[agents.echo]\ncommand = ["cp", "{prompt_file}", "seen"]\n')
    first = world.run("touch a; echo Made the API")
    job = world.run("Use it", agent="echo", after=[first.id])
    assert "> Made the API" in world.read("seen", job.worktree)
    world.api.follow_up_job(first.id, "touch b")
    assert codes(world.job(job.id).warnings) == ["DEPENDENCY_CHANGED"]


@pytest.mark.parametrize("fault", ["failed", "checks", "discarded", "conflicts"])
def test_a_dependency_that_is_not_done_fails_the_job(world, fault):
    command = "echo 1 > a; false" if fault == "failed" else "echo 1 > a"
    others = [world.run(command, checks=["false"] if fault == "checks" else None)]
    if fault == "discarded":
        world.api.discard_job(others[0].id)
    if fault == "conflicts":
        others.append(world.run("echo 2 > a"))
    job = world.run("touch never", after=[other.id for other in others])
    assert (job.status, job.error.code, job.branch) == ("failed", "DEPENDENCY_FAILED", None)
    assert fault in job.error.message


@pytest.mark.quick
def test_a_rate_limit_falls_back_from_the_same_base(either_world, monkeypatch):
    world = either_world
    install_claude(world, monkeypatch)
    job = world.run("$ ls > seen; reply 1 Done", agent="claude:limited", fallback=["claude:other"])
    assert (job.status, job.model, job.cost_usd, job.files_changed) == (
        "completed",
        "other",
        1.25,
        1,
    )
    assert "half-done" not in world.read("seen", job.worktree)
    assert [run.error and run.error.code for run in job.runs] == ["RATE_LIMITED", None]
    world.git("gc", "-q", "--prune=now")
    assert world.git("show", f"{job.runs[0].head_commit}:half-done.txt") == "half"


def test_an_agents_own_failure_does_not_fall_back(world, monkeypatch):
    install_claude(world, monkeypatch)
    job = world.run("$ refuse 400", agent="claude", fallback=["claude:other"])
    assert (job.error.code, len(job.runs)) == ("AGENT_FAILED", 1)


def test_a_job_is_stopped_once_it_is_known_to_be_over_its_budget(world, monkeypatch):
    install_claude(world, monkeypatch)
    job = world.run("$ touch a; reply 2 Going; sleep 600", agent="claude", max_cost_usd=1)
    assert (job.error.code, job.cost_usd, job.files_changed) == ("BUDGET_EXCEEDED", 2, 1)
    with refused("BUDGET_EXCEEDED"):
        world.api.follow_up_job(job.id, "More")


def test_the_daily_budget_stops_queued_and_new_jobs(world, monkeypatch):
    install_claude(world, monkeypatch)
    world.configure("daily_budget_usd = 1\nmax_running = 1")
    first = world.start(f"$ {HOLD}; reply 2 Done", agent="claude")
    queued = world.start("$ reply 2 Done", agent="claude")
    assert (
        world.release(wait_until(lambda: (j := world.job(first.id)).worktree and j)).error is None
    )
    assert world.wait(queued.id).error.code == "BUDGET_EXCEEDED"
    with refused("BUDGET_EXCEEDED"):
        world.start("$ reply 2 Done", agent="claude")
    assert world.run("echo free").summary == "free"
