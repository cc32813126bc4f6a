"""However a job ends, its work is on its branch and none of its processes remain."""

import shutil

import psutil
import pytest

from tests.support.world import codes, wait_until

WORK = "echo work > work.txt; setsid sleep 600 > /dev/null 2>&1 &"


def assert_saved(world, job, status):
    assert (job.status, job.review) == (status, "pending")
    assert world.git("show", f"{job.branch}:work.txt") == "work"
    assert world.processes("sleep") == []
    wait_until(lambda: not world.processes(), "the job's processes to end")


def kill_ours(world, *modules):
    """Frozen first, so that neither can react to the other's death."""
    victims = [each for name in modules for each in world.processes(f"orchestrator.tasks.{name}")]
    assert len(victims) == len(modules)
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in victims:
            action(process)


@pytest.mark.cold
def test_a_server_left_running_does_not_hold_the_job_up(either_world):
    job = either_world.run(f"{WORK} sleep 600 &")
    assert_saved(either_world, job, "completed")


@pytest.mark.quick
def test_a_failure(world):
    job = world.run(f"{WORK} echo broken >&2; exit 3")
    assert_saved(world, job, "failed")
    assert (job.exit_code, job.error.code) == (3, "AGENT_FAILED")
    assert "broken" in job.error.message


def test_a_time_out(either_world):
    job = either_world.run(f"{WORK} sleep 600", timeout_seconds=2)
    assert_saved(either_world, job, "timeout")


@pytest.mark.quick
def test_a_kill(either_world):
    job = either_world.start_held(WORK)
    assert "+work" in either_world.api.get_job_diff(job.id).diff
    assert_saved(either_world, either_world.api.kill_job(job.id).job, "killed")


def test_a_kill_of_an_agent_that_ignores_signals(world):
    job = world.start_held(f"trap '' TERM INT; {WORK}")
    assert_saved(world, world.api.kill_job(job.id).job, "killed")


def test_a_kill_leaves_a_settled_job_as_it_is(world):
    job = world.run("touch a")
    assert world.api.kill_job(job.id).job == job


@pytest.mark.cold
@pytest.mark.parametrize("modules", [["supervisor"], ["runner"], ["supervisor", "runner"]], ids=str)
def test_the_death_of_our_own_processes(either_world, modules):
    world = either_world
    job = world.start_held(f"echo 1 > one.txt; git add one.txt; git commit -qm One; {WORK}")
    kill_ours(world, *modules)
    job = world.wait(job.id)
    assert_saved(world, job, "interrupted")
    assert "One" in world.git("log", "--format=%s", job.branch).splitlines()


@pytest.mark.parametrize("ending", ["interrupted", "killed"])
@pytest.mark.parametrize("remover", ["rm", "git"])
def test_a_worktree_deleted_under_its_agent_leaves_a_branch_to_review(
    either_world, remover, ending
):
    world = either_world
    job = world.start_held("echo work > work.txt; git add work.txt; git commit -qm Work")
    if ending == "interrupted":
        kill_ours(world, "supervisor", "runner")
    if remover == "git":
        world.git("worktree", "remove", "--force", "--force", job.worktree)
    else:
        shutil.rmtree(job.worktree)
    job = world.api.kill_job(job.id).job if ending == "killed" else world.wait(job.id)
    assert_saved(world, job, ending)
    assert job.worktree is None
    assert [file.path for file in world.api.review_job(job.id).files] == ["work.txt"]


def test_a_detached_worktree_removed_by_force_leaves_its_branch_too(either_world):
    world = either_world
    job = world.start_held(
        "echo work > work.txt; git add work.txt; git commit -qm Work; git checkout -q --detach"
    )
    world.git("worktree", "remove", "--force", "--force", job.worktree)
    assert_saved(world, world.api.kill_job(job.id).job, "killed")


def test_output_past_the_limit(world, monkeypatch):
    monkeypatch.setenv("MCP_MAX_OUTPUT_BYTES", "100000")
    job = world.run(f"{WORK} yes")
    assert_saved(world, job, "failed")
    assert job.error.code == "CLI_OUTPUT_LIMIT_EXCEEDED"


def test_huge_binary_output_is_cut_and_stays_readable(world):
    job = world.run("head -c 20000000 /dev/urandom")
    assert job.status == "completed"
    assert len(job.model_dump_json().encode()) < 30_000
    assert (world.state / "data" / job.id / "activity.log").stat().st_size < 17 << 20
    assert world.api.get_job_log(job.id).next_cursor


def test_an_unconfined_job_that_writes_to_the_checkout_is_warned_about(world):
    job = world.run(f"echo x >> '{world.repo}/app.txt'; git config core.hooksPath x; echo done")
    assert codes(job.warnings) == ["CHECKOUT_CHANGED"]
    assert "checkout" in job.warnings[0].message
    assert "config" in job.warnings[0].message
