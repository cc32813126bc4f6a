"""Jobs on real Temporal workers."""

import asyncio
import os
import re
import signal
import subprocess
import sys

import pytest
from temporalio.client import Client

from orchestrator.cluster.protocol import repository_id
from tests.proofs.observing import reachable_text
from tests.support.cluster import unused_port
from tests.support.stand_in import install_claude
from tests.support.tools import IS_LONG, require
from tests.support.world import codes, messages, refused, wait_until

HOLD_ON_ONE = 'echo "on $WORKER"; [ $WORKER != one ] || sleep 600'


def wait_for_log(world, job, text):
    wait_until(lambda: text in world.api.get_job_log(job.id).text, f"{text!r} in the log")


def history(address, job):
    async def fetch():
        client = await Client.connect(address)
        return await client.get_workflow_handle(f"sidebranch-{job.id}-0").fetch_history()

    return b"".join(event.SerializeToString() for event in asyncio.run(fetch()).events)


def test_many_jobs_spread_over_two_workers_and_all_merge(world, cluster):
    for name in ("one", "two"):
        cluster.add_worker(name, "max_running = 2")
    world.write({"plan.md": "plan\n"})
    count = 20 if IS_LONG else 6
    ids = [cluster.start(f"cp plan.md {number}.txt; echo $WORKER").id for number in range(count)]
    jobs = world.api.await_jobs(ids, timeout_seconds=240).jobs

    assert {job.summary for job in jobs} == {"one", "two"}
    for job in jobs:
        world.api.merge_job(job.id)
    assert len(world.git("ls-files").split()) == count + 2
    assert world.git("status", "--short") == "?? plan.md"
    world.api.prune_jobs()
    assert cluster.remote_refs() == ["refs/heads/main"]
    world.assert_nothing_left()
    for name in cluster.workers:
        [clone] = (world.root / name).glob("state/worker/clones/*")
        assert len(world.git("worktree", "list", cwd=clone).splitlines()) == 1


def test_a_cluster_job_is_an_ordinary_job(world, cluster, monkeypatch):
    install_claude(world, monkeypatch)
    cluster.add_worker("one")
    world.git("fetch", "-q")
    world.commit({"draft": "unpushed words\n"})
    world.write({"diary.txt": "private words\n"})
    job = cluster.run("$ echo job > README.md; reply 0.5 Done", agent="claude", checks=["true"])
    assert (job.summary, job.cost_usd, job.checks_passed) == ("Done", 0.5, True)
    assert world.git("show", f"{job.branch}:README.md") == "job"

    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    world.commit({"README.md": "user\n"})
    world.api.follow_up_job(job.id, "$ echo both > README.md; reply 0.75 Mended", update=True)
    dependent = cluster.start("cp README.md copy.md", after=[job.id])
    local = world.start("cat copy.md", after=[dependent.id])
    assert world.wait(local.id).summary == "both"
    assert world.job(job.id).cost_usd == 0.75
    assert world.api.get_job_log(job.id, part="summary").text == "Mended"
    for each in (job, dependent):
        world.api.merge_job(each.id)
    assert world.read("copy.md") == "both\n"
    assert "private words" not in reachable_text(world)
    sent = world.git("cat-file", "--batch", "--batch-all-objects", cwd=cluster.remote)
    assert not any(text in sent for text in ("private words", "unpushed", "diary", "reply 0.5"))


def test_an_unpushed_history_stays_private_and_no_work_is_dropped(world, cluster):
    cluster.add_worker("one")
    world.git("switch", "-q", "--orphan", "notes")
    world.commit({"draft": "unpushed words\n", ".gitignore": "lib/\n"})
    job = cluster.run("mkdir lib; echo api > lib/a; echo stashed > draft; git stash; touch b")
    assert "unpushed" not in world.git("log", "--all", "-p", cwd=cluster.remote)
    warnings = messages(job.warnings)
    assert world.read("lib/a", warnings["WORKTREE_KEPT"].partition(":")[2][:-1]) == "api\n"
    stash = re.search(r"\((\w{12})\)", warnings["WORK_ELSEWHERE"])[1]
    assert world.git("show", f"{stash}:draft") == "stashed"

    job = cluster.run("truncate -s 101M model; touch loader")
    with refused("FILES_TOO_LARGE"):
        world.api.merge_job(job.id)
    world.api.follow_up_job(job.id, "echo downloads > loader")
    assert world.api.merge_job(world.wait(job.id).id).commit


@pytest.mark.cold
def test_a_kill_reaches_the_agent_and_keeps_its_work(world, cluster):
    cluster.add_worker("one")
    job = cluster.start(f"echo work > work.txt; {HOLD_ON_ONE}")
    wait_for_log(world, job, "on one")
    assert world.job(job.id).status == "running"
    job = world.api.kill_job(job.id).job
    assert (job.status, world.git("show", f"{job.branch}:work.txt")) == ("killed", "work")
    assert world.api.get_job_log(job.id).text == "on one\n"
    assert world.processes("sleep") == []


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "shut down"])
def test_a_job_whose_worker_ends_starts_again_elsewhere(world, cluster, temporal, ending):
    world.configure("[cluster]\nheartbeat_seconds = 8\n")
    cluster.add_worker("one")
    job = cluster.start(f"echo $WORKER > who.txt; echo private-words; {HOLD_ON_ONE}")
    wait_for_log(world, job, "on one")
    cluster.add_worker("two")
    cluster.workers["one"].send_signal(ending)
    job = world.wait(job.id)
    assert (job.status, codes(job.warnings)) == ("completed", ["WORKER_LOST"])
    assert world.git("show", f"{job.branch}:who.txt") == "two"
    wait_until(lambda: not world.processes("sleep"), "the first try to end")
    recorded = history(temporal, job)
    assert job.id.encode() in recorded
    assert b"private-words" not in recorded


def test_a_late_result_from_a_lost_worker_replaces_nothing(world, cluster):
    world.configure("[cluster]\nheartbeat_seconds = 8\n")
    cluster.add_worker("one")
    gate = "until [ $WORKER = two -o -e go ]; do sleep 0.1; done"
    job = cluster.start(f'echo $WORKER > who.txt; echo "on $WORKER"; {gate}')
    wait_for_log(world, job, "on one")
    cluster.workers["one"].send_signal(signal.SIGSTOP)
    cluster.add_worker("two")
    job = world.wait(job.id)
    [who] = world.root.glob("one/state/worker/worktrees/*/*/who.txt")
    who.with_name("go").touch()
    wait_until(lambda: sum("result" in ref for ref in cluster.remote_refs()) == 2, "its result")
    cluster.workers["one"].send_signal(signal.SIGCONT)
    wait_until(lambda: cluster.output("one").count(job.id) >= 2, "it to report")
    assert world.job(job.id) == job
    assert world.git("show", f"{job.branch}:who.txt") == "two"


def test_lost_tries_are_bounded_and_an_agents_failure_is_not_retried(world, cluster):
    cluster.add_worker("one", 'confinement = "off"')
    job = cluster.run("echo try >> ~/lost; kill -9 $PPID")
    assert (job.status, job.error.code) == ("interrupted", "WORKER_LOST")
    job = cluster.run("echo try >> ~/failed; false")
    assert (job.status, job.error.code) == ("failed", "AGENT_FAILED")
    tries = [world.read(name, world.root / "one").count("try") for name in ("lost", "failed")]
    assert tries == [3, 1]


def test_the_caller_may_go_offline(world, cluster):
    job = cluster.start("echo 1 > a.txt")
    for follower in wait_until(lambda: world.processes("orchestrator.cluster.follower")):
        follower.kill()
    cluster.add_worker("one")
    wait_until(lambda: "completed" in cluster.output("one"), "the worker to finish")
    job = world.wait(job.id)
    assert (job.status, job.files_changed, job.warnings) == ("completed", 1, [])


def test_a_job_that_no_worker_can_take_says_so(world, cluster):
    cluster.add_worker("one")
    cluster.add_worker("two", '[agents.rare]\ncommand = ["true"]', repositories=["/other.git"])
    world.configure('[agents.rare]\ncommand = ["true"]')
    job = cluster.start("Anything", agent="rare")
    assert (job.status, codes(job.warnings)) == ("queued", ["NO_WORKER"])
    assert world.api.kill_job(job.id).job.status == "killed"


def test_a_worker_holds_callers_to_its_own_max_access(world, cluster):
    cluster.add_worker("one", 'max_access = "edit"')
    assert cluster.run("touch a").error.code == "ACCESS_DENIED"


def test_large_files_travel_both_ways(world, cluster):
    require("git-lfs")
    world.git("lfs", "install", "--skip-repo")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old\n"})
    world.git("lfs", "push", "origin", "main")
    world.git("push", "-q", "origin", "main")
    cluster.add_worker("one")
    world.write({"mine.bin": "private\n", "large": os.urandom(17 << 20)})
    job = cluster.run("cat old.bin old.bin > new.bin; cat mine.bin; wc -c < large")
    assert job.summary.split() == ["private", str(17 << 20)]
    world.api.merge_job(job.id)
    assert world.read("new.bin") == "old\nold\n"
    assert [each.read_bytes() for each in cluster.remote.glob("lfs/objects/*/*/*")] == [b"old\n"]


@pytest.mark.parametrize("fault", ["temporal", "namespace", "remote", "push"])
def test_what_cannot_be_reached_fails_the_call_and_leaves_nothing(
    world, cluster, monkeypatch, fault
):
    if fault == "temporal":
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{unused_port()}")
    elif fault == "namespace":
        monkeypatch.setenv("TEMPORAL_NAMESPACE", "unknown")
    else:
        world.git("remote", "set-url", *(["--push"] if fault == "push" else []), "origin", "/gone")
    with refused(
        "CLUSTER_UNAVAILABLE" if fault in ("temporal", "namespace") else "REMOTE_UNAVAILABLE"
    ):
        cluster.start("true")
    assert world.api.find_jobs().jobs == []
    assert world.git("for-each-ref", "--format=%(refname)").split() == ["refs/heads/main"]
    assert cluster.remote_refs() == ["refs/heads/main"]


def test_a_local_job_loads_nothing_of_the_cluster(world):
    script = (
        "import sys, orchestrator.tasks.runner; api = orchestrator.Orchestrator()\n"
        "api.await_jobs([api.start_job('true', agent='shell').job.id]); api.prune_jobs()\n"
        "print([name for name in sys.modules if 'temporalio' in name or '.cluster' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=world.repo) == b"[]\n"


def test_a_repository_is_the_same_by_any_of_its_addresses():
    same = [
        "git@example.invalid:team/app.git",
        "ssh://git@example.invalid:22/team/app",
        "https://user:password@example.invalid/team/app.git/",
    ]
    assert len(set(map(repository_id, same))) == 1
    assert repository_id(same[0]) != repository_id("git@example.invalid:team/other.git")


def test_reviews_and_answers_travel_and_the_rest_is_refused_by_name(world, cluster, monkeypatch):
    install_claude(world, monkeypatch)
    approval = r"{\"decision\": \"approve\", \"findings\": []}"
    script = f"$ reply 0.25 '{approval}'"  # for the reviewer, to whom the task is quoted
    task = f": <<'END'\n{script}\nEND\necho 1 > a.txt; echo [1]"
    job = cluster.start(task, reviewer="claude", answer_schema={"type": "array"})
    with refused("INVALID_ARGUMENT") as steering:
        world.api.follow_up_job(job.id, "true", if_running="steer")
    with refused("INVALID_ARGUMENT") as attaching:
        cluster.start("true", attachments=["README.md"])
    assert "if_running" in steering.value.message and "attachments" in attaching.value.message

    cluster.add_worker("one")
    job = world.wait(job.id)
    assert (job.answer, job.verdict.decision, job.cost_usd) == ([1], "approve", 0.25)
    review = cluster.run("Review it.", agent="claude", reviews=job.id)
    assert (review.answer["decision"], world.job(job.id).cost_usd) == ("approve", 0.5)


def test_a_job_lands_by_itself_after_its_conflict_went_back_to_a_worker(world, cluster):
    job = cluster.start("echo job > app.txt", auto_merge=True, fix_attempts=1, checks=["true"])
    world.commit({"app.txt": "user\n"})
    cluster.add_worker("one")
    job = world.wait(job.id)
    assert (job.review, [run.kind for run in job.runs]) == ("merged", ["first", "fix"])
    assert world.read("app.txt") == "job\n"
