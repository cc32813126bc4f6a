"""Many jobs: the queue, attempts and dependencies."""

import pytest

from tests.support.world import codes, refused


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
