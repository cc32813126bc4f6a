"""`wait_for_limit`."""

import json
import time

from orchestrator.tasks import queue, usage_limit
from tests.support.stand_in import install_claude
from tests.support.world import codes, messages, wait_until


def limited(world, seconds=3600):
    """Return a command that meets a limit until its file goes, and that file. It logs each try."""
    folder = world.share_folder()
    (limit := folder / "limit").touch()
    info = {"status": "rejected", "resetsAt": int(time.time()) + seconds}
    event = json.dumps({"type": "rate_limit_event", "rate_limit_info": info})
    log = f'echo "$*" >> {folder}/tries'
    return f"{log}; if [ -e {limit} ]; then echo '{event}'; refuse 429; fi", limit


def waiting(world, job, runs=2):
    def find():
        now = world.job(job.id)
        return now.resumes_at and len(now.runs) == runs and now

    return wait_until(find, "the job to wait")


def let_time_pass(world):
    with world.api._store.transaction() as database:
        database.execute("UPDATE tasks SET request = '{}' WHERE kind = 'job'")
    queue.wake_waiting(world.api._store.database, world.api._home)


def test_jobs_wait_for_a_limit_with_their_work_and_no_slot_and_then_land(world, monkeypatch):
    install_claude(world, monkeypatch)
    world.configure("max_running = 1\n")
    meets_limit, limit = limited(world)
    options = {"agent": "claude", "auto_merge": True, "checks": ["true"]}
    first = world.start(f"Add a\n$ echo try >> a; {meets_limit}; reply 1 Done", **options)
    second = world.start(f"Add b\n$ {meets_limit}; touch b; reply 1 Done", **options)
    first, second = waiting(world, first), waiting(world, second, runs=1)
    assert (first.status, first.error, first.resumes_at) == ("queued", None, second.resumes_at)
    assert 3500 < first.resumes_at.timestamp() - time.time() <= 3600
    assert "The job goes on at" in messages(first.warnings)["WAITING_FOR_LIMIT"]
    assert len(world.read("tries", limit.parent).splitlines()) == 1
    reader = world.run("$ reply 0 Read", **options, access="read", wait_for_limit=False)
    assert (reader.summary, reader.auto_merge) == ("Read", False)
    wait_until(lambda: not world.processes("orchestrator.tasks.runner"), "the runners to end")
    impatient = world.run(f"$ {meets_limit}", **options, wait_for_limit=False)
    assert impatient.error.code == "RATE_LIMITED"

    limit.unlink()
    let_time_pass(world)
    first, second = world.wait(first.id), world.wait(second.id)
    assert (first.review, second.review, first.resumes_at) == ("merged", "merged", None)
    assert world.read("a") == "try\ntry\n" and codes(first.warnings) == []
    assert "--resume" in world.read("tries", limit.parent).splitlines()[2]
    assert world.git("log", "-2", "--format=%B").split("\n\n") == ["Add b", "Add a"]


def test_a_fallback_goes_first_and_a_kill_ends_the_wait(world, monkeypatch):
    install_claude(world, monkeypatch)
    options = {"agent": "claude:limited", "fallback": ["claude"], "wait_for_limit": True}
    job = waiting(world, world.start("$ touch a; refuse 429", **options), runs=3)
    assert 0 < job.resumes_at.timestamp() - time.time() <= 120  # the CLI gave no time
    killed = world.api.kill_job(job.id).job
    assert (killed.status, killed.resumes_at, killed.files_changed) == ("killed", None, 1)


def test_the_wait_ends_by_the_clock_and_is_given_up_in_the_end(world, monkeypatch):
    install_claude(world, monkeypatch)
    meets_limit, _ = limited(world, seconds=4)
    job = world.start(f"$ {meets_limit}", agent="claude", wait_for_limit=True)
    waiting(world, job, runs=3)
    with world.api._store.edit(job.id) as stored:
        stored.runs[:0] = [stored.runs[0].model_copy()] * (usage_limit._MOST_TRIES - 2)
    for number in range(len(stored.runs)):
        world.write({world.api._home.job_files(job.id).prompt(number): f"$ {meets_limit}"})
    let_time_pass(world)
    assert world.wait(job.id).error.code == "RATE_LIMITED"
