"""Messages for a job that has not settled. None is ever dropped."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.tools import IS_LONG
from tests.support.world import HOLD, codes, messages, refused, wait_until
from tests.tasks.test_endings import kill_ours


def send(world, job, word, if_running):
    world.api.follow_up_job(job.id, f"echo {word} >> heard.txt", if_running=if_running)


def heard(world, job):
    return world.git("show", f"{job.branch}:heard.txt").split()


def holding(world, job):
    wait_until(lambda: "holding" in world.api.get_job_log(job.id).text, "the job to hold")
    return world.job(job.id)


@pytest.mark.quick
def test_steer_reaches_this_turn_and_queue_gets_its_own(world):
    job = world.start_held("echo task >> heard.txt", checks=["grep -q later heard.txt"])
    with refused("JOB_RUNNING") as error:
        send(world, job, "never", "refuse")
    assert 'if_running="steer"' in error.value.message
    with refused("JOB_RUNNING"):
        world.api.follow_up_job(job.id, "true", if_running="queue", update=True)
    send(world, job, "later", "queue")
    send(world, job, "now", "steer")
    job = world.wait(job.id)
    assert (heard(world, job), job.checks_passed) == (["task", "now", "later"], True)
    assert [(run.kind, run.status) for run in job.runs] == [
        ("first", "completed"),
        ("follow_up", "completed"),
    ]


def test_messages_in_the_queue_in_setup_and_in_checks(world):
    gate = world.share_folder() / "open"
    setup = f"echo preparing; until [ -e {gate} ]; do sleep 0.05; done"
    before = world.start_held()
    world.commit({".sidebranch.toml": f'setup = "{setup}"\n'})
    assert world.cli("trust", "--yes").returncode == 0
    check = f"grep -q checks heard.txt || {{ {HOLD}; }}"
    job = world.start("echo task >> heard.txt", checks=[check], after=[before.id])
    send(world, job, "queued", "steer")
    world.release(before)
    wait_until(lambda: "preparing" in world.api.get_job_log(job.id).text, "setup")
    send(world, job, "setup", "steer")
    gate.touch()
    job = holding(world, job)
    send(world, job, "checks", "steer")
    job = world.release_check(job)
    assert (heard(world, job), job.checks_passed) == (["task", "queued", "setup", "checks"], True)


def test_messages_that_race_with_the_end_of_a_turn(world):
    """Each sender waits for its last message's turn to end, so the next meets the job settling."""
    job, rounds = world.start("echo task >> heard.txt"), 40 if IS_LONG else 3

    def keep_sending(sender):
        for word in (f"{sender}-{number}." for number in range(rounds)):
            world.api.follow_up_job(job.id, f"echo {word} | tee -a heard.txt", if_running="queue")
            wait_until(lambda word=word: word in world.api.get_job_log(job.id).text, word)

    with ThreadPoolExecutor() as pool:
        list(pool.map(keep_sending, "ab"))
    words = heard(world, world.wait(job.id))
    for sender in "ab":
        own = [word for word in words if word.startswith(f"{sender}-")]
        assert own == [f"{sender}-{number}." for number in range(rounds)]


@pytest.mark.parametrize("ending", ["kill", "crash"])
def test_a_message_outlives_the_job(world, ending):
    job = world.start_held("echo task >> heard.txt")
    send(world, job, "kept", "queue")
    if ending == "kill":
        world.api.kill_job(job.id)
    else:
        kill_ours(world, "supervisor", "runner")
    assert "echo kept" in messages(world.wait(job.id).warnings)["MESSAGE_WAITING"]
    send(world, job, "next", "steer")
    job = world.wait(job.id)
    assert (heard(world, job), codes(job.warnings)) == (["task", "kept", "next"], [])


def test_a_message_that_was_taken_before_a_crash_is_told_again(world):
    script = "cat > prompt.txt; grep -q 'Go on' prompt.txt || { echo holding; sleep 600; }"
    world.configure(f'[agents.own]\ncommand = ["sh", "-c", "{script}"]\n')
    job = holding(world, world.start("The task", agent="own"))
    world.api.follow_up_job(job.id, "The message", if_running="steer")
    wait_until(lambda: world.api.get_job_log(job.id).text.count("holding") == 2, "its restart")
    kill_ours(world, "supervisor", "runner")
    assert world.wait(job.id).status == "interrupted"
    world.api.follow_up_job(job.id, "Go on")
    prompt = world.read("prompt.txt", world.wait(job.id).worktree)
    assert "> The task" in prompt and "> The message" in prompt


def test_a_queued_message_follows_a_failed_turn(world):
    job = world.start(f"{HOLD}; exit 1")
    send(world, job, "later", "queue")
    job = world.release(holding(world, job))
    assert [run.status for run in job.runs] == ["failed", "completed"]
    assert heard(world, job) == ["later"]
