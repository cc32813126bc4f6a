"""A task that is killed leaves no process, and reports what it had done."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.jobs.home import Home
from sandbox.system.locks import is_held
from tests.support.world import SIDEBRANCH, refused, signal_all, wait_until

SLOW = "test ! -e slow || { setsid sleep 601 & sleep 600; }"


def kill(world, *names):
    wait_until(lambda: world.processes("600") and world.processes("601"), "the command to run")
    victims = [each for name in names for each in world.processes(f"orchestrator.tasks.{name}")]
    signal_all(victims, signal.SIGSTOP, signal.SIGKILL)


@pytest.mark.parametrize(
    "victims", [["runner"], ["supervisor"], ["runner", "supervisor"]], ids=" and ".join
)
@pytest.mark.parametrize("call", ["merge_job", "check_job", "run_in_job"])
def test_it_is_interrupted_and_leaves_no_process(unconfined_world, call, victims):
    world = unconfined_world
    job = world.run("touch a", checks=[SLOW])
    world.write({"slow": ""}, job.worktree)
    wait_until(lambda: not world.processes())
    with ThreadPoolExecutor() as pool:
        running = pool.submit(getattr(world.api, call), job.id, *[SLOW] * (call == "run_in_job"))
        kill(world, *victims)
        if (call, victims) == ("run_in_job", ["supervisor"]):
            assert running.result().exit_code is None
        else:
            with refused("INTERRUPTED"):
                running.result()
    assert world.processes("sleep") == []
    assert world.job(job.id).review == "pending"
    world.api.discard_job(job.id)
    world.assert_nothing_left()


@pytest.fixture
def two_stacks(world):
    """The first job's checks pass on its target. The second's, on another, never end."""
    world.git("branch", "other")
    jobs = [
        world.run("touch a", checks=[SLOW]),
        world.run("touch b", checks=[SLOW], target="other"),
    ]
    world.git("switch", "-q", "other")
    world.commit({"slow": ""})
    world.git("switch", "-q", "main")
    world.commit({"moved": ""})
    wait_until(lambda: not world.processes())
    return [job.id for job in jobs]


def test_a_batch_reports_the_jobs_that_had_landed(world, two_stacks):
    with ThreadPoolExecutor() as pool:
        merging = pool.submit(world.api.merge_jobs, two_stacks)
        kill(world, "runner", "supervisor")
        first, second = merging.result().results
    assert (first.commit, second.error["code"]) == (world.git("rev-parse", "main"), "INTERRUPTED")


def test_ctrl_c_in_a_batch_says_what_landed(world, two_stacks):
    command = [SIDEBRANCH, "merge", *two_stacks]
    with subprocess.Popen(command, cwd=world.repo, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: world.processes("600"))
        process.send_signal(signal.SIGINT)
        told = [line for line in process.stderr if "Merged" in line]
    assert len(told) == 1 and two_stacks[0] in told[0]
    assert world.processes("sleep") == []


def test_each_stack_of_a_batch_is_held_to_the_head_that_was_read(world):
    gate = world.share_folder() / "go"
    check = f"test ! -e moved || {{ echo waiting; until test -e {gate}; do sleep 0.05; done; }}"
    world.git("branch", "other")
    first, second = world.run("touch a", checks=[check]), world.run("touch b", target="other")
    world.commit({"moved": ""})
    with ThreadPoolExecutor() as pool:
        merging = pool.submit(world.api.merge_jobs, [first.id, second.id])
        wait_until(lambda: "\nwaiting" in world.api.get_job_log(first.id).text)
        world.write({"unreviewed": ""}, second.worktree)
        gate.touch()
        results = merging.result().results
    assert [each.error and each.error["code"] for each in results] == [None, "HEAD_MOVED"]


def test_a_merge_outlasts_a_target_that_keeps_moving(unconfined_world):
    world = unconfined_world
    commit = (
        'echo >> ~/runs; cd "$TEST_WORLD"/my*; date +%N >> busy; git add busy; git commit -qm Busy'
    )
    job = world.run("touch a", checks=[f"test $(cat ~/runs | wc -l) -ge 8 || {{ {commit}; }}"])
    assert world.api.merge_job(job.id).commit


def test_a_look_at_its_lock_does_not_refuse_a_command(world):
    job = world.run("touch a")
    lock = Home(world.state).job_files(job.id).command_lock
    with ThreadPoolExecutor() as pool:
        running = pool.submit(lambda: [world.api.run_in_job(job.id, "true") for _ in range(3)])
        while not running.done():
            is_held(lock)
        assert [each.exit_code for each in running.result()] == [0] * 3
