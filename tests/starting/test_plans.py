"""A whole plan in one call, and stacks that stay whole."""

import json
from pathlib import Path

import pytest

from tests.support.commands import follow_up
from tests.support.world import codes, refused


def task(name, prompt=None, **arguments):
    return {"name": name, "prompt": prompt or f"touch {name}", **arguments}


def run_plan(world, *tasks, **defaults):
    return world.api.start_jobs(list(tasks), agent="shell", wait_seconds=100, **defaults).jobs


@pytest.mark.quick
def test_tasks_share_one_capture_and_wait_for_each_other_by_name(world):
    earlier, _ = world.run("touch earlier"), world.run("touch other", name="a")
    world.write({"mine": ""})
    tasks = [
        task("b", "test -e a -a -e earlier && touch b", after=["a", earlier.id]),
        task("a", checks=["test -e a"], model=None),
    ]
    planned = world.api.start_jobs(tasks, agent="shell", checks=["test -e mine"], wait_seconds=100)
    b, a = planned.jobs
    assert (b.after, planned.pending_ids) == ([a.id, earlier.id], [])
    checks = [(check.name, check.passed) for job in (a, b) for check in job.checks]
    assert checks == [("test -e a", True), ("test -e mine", True)]
    assert len({world.api._store.get(job.id).capture.snapshot for job in (a, b)}) == 1
    assert codes(planned.reviews[b.id].blockers) == ["DEPENDENCY_UNMERGED"]
    assert planned.reviews[a.id].diff == world.api.get_job_diff(a.id).diff


def test_a_fault_in_one_task_starts_none_and_names_it(world):
    faults = [
        ("INVALID_ARGUMENT", "bad after loop after bad", {"after": ["loop"]}),
        ("INVALID_ARGUMENT", "bad after bad", {"after": ["bad"]}),
        ("JOB_NOT_FOUND", "nobody", {"after": ["nobody"]}),
        ("INVALID_ARGUMENT", "promt: unknown", {"promt": "x"}),
        ("INVALID_ARGUMENT", "prompt", {"prompt": None}),
        ("INVALID_ARGUMENT", "timeout_seconds", {"timeout_seconds": -1}),
        ("INVALID_ARGUMENT", "after", {"after": "good"}),
        ("INVALID_ARGUMENT", "base", {"base": "nowhere"}),
        ("INVALID_ARGUMENT", "of this repository", {"scratch": True, "after": ["good"]}),
        ("AGENT_NOT_FOUND", "codex", {"agent": "codex"}),
    ]
    for code, text, arguments in faults:
        with refused(code) as caught:
            run_plan(world, task("good"), task("bad") | arguments, task("loop", after=["bad"]))
        assert caught.value.details["task"] == "bad" and text in caught.value.message
    for tasks in ([], [task("a"), task("a")], [{"prompt": "true"}]):
        with refused("INVALID_ARGUMENT"):
            run_plan(world, *tasks)
    with refused("LIMIT_EXCEEDED"):
        run_plan(world, *(task(str(number)) for number in range(257)))
    assert world.api.find_jobs().jobs == [] and world.git("for-each-ref", "refs/sidebranch") == ""
    world.assert_nothing_left()


def test_the_command_reads_a_file_as_people_save_it(world):
    text = "agent = 'shell'\n[[tasks]]\nname = 'a'\nprompt = 'touch a'\n"
    world.write({"plan.toml": "\ufeff" + text.replace("\n", "\r\n")}, world.root)
    [job] = json.loads(world.cli("plan", "../plan.toml", "--json").stdout)["jobs"]
    assert (job["name"], job["review"]) == ("a", "pending")
    for bad, cause in (("", "tasks"), ("[[", "TOML"), (f"self = 1\n{text}", "self")):
        error = json.loads(world.cli("plan", "-", "--json", stdin=bad).stdout)["error"]
        assert error["code"] == "INVALID_ARGUMENT" and cause in error["message"]


def test_the_jobs_above_a_repaired_one_start_again_by_themselves(world):
    a, _, *above = run_plan(
        world,
        task("a", "false"),
        task("other", "false"),
        task("b", after=["a"]),
        task("c", "echo >> c", after=["b", "a"]),
        task("both", after=["a", "other"]),
        task("dropped", after=["a"]),
    )
    b, c, _, dropped = above
    assert {job.error.code for job in above} == {"DEPENDENCY_FAILED"}
    with refused("INVALID_ARGUMENT"):
        world.api.follow_up_job(a.id)
    world.api.discard_job(dropped.id)
    world.api.follow_up_job(a.id, "touch a")
    assert [len(world.job(job.id).runs) for job in above] == [2, 2, 1, 1]
    assert world.cli("follow-up", c.id).returncode == 0  # which changes nothing
    assert all(each.commit for each in world.api.merge_jobs([c.id, b.id, a.id]).results)
    assert [world.read(name) for name in "abc"] == ["", "", "\n"]
    assert [len(world.job(job.id).runs) for job in above] == [2, 2, 1, 1]


def test_a_check_that_turns_green_and_a_merge_also_let_them_go(world):
    flag = world.share_folder() / "flag"
    flaky, failed, above_flaky, above_failed = run_plan(
        world,
        task("flaky", checks=[f"test -e {flag}"]),
        task("failed", "touch half; false"),
        task("above-flaky", after=["flaky"]),
        task("above-failed", "test -e half -a -e later && touch whole", after=["failed"]),
    )
    flag.touch()
    world.api.check_job(flaky.id)
    assert world.wait(above_flaky.id).status == "completed"
    world.commit({"later": ""})
    world.api.merge_job(failed.id, allow_incomplete=True)
    started = world.wait(above_failed.id)
    assert (started.status, started.base_commit) == ("completed", world.git("rev-parse", "main"))


@pytest.mark.parametrize("change", ["fixed", "updated", "merged", "on uncommitted work"])
def test_an_update_brings_in_what_became_of_any_job_below(world, change):
    holds = change == "on uncommitted work"
    world.write({"mine": "1\n"} if holds else {})
    top = "echo report; touch c" + "; echo 2 >> mine" * holds
    a, b, c = run_plan(
        world, task("a", "touch a wrong"), task("b", after=["a"]), task("c", top, after=["b"])
    )
    world.commit({"moved": ""})
    follow_up(world, a, "echo fixed > a; rm wrong", update=change == "updated")
    assert "DEPENDENCY_CHANGED" in codes(world.job(c.id).warnings)
    if change == "merged":
        world.api.merge_job(a.id)
    c = follow_up(world, c, None, update=True)
    assert (c.status, c.summary) == ("completed", "report")
    assert "DEPENDENCY_CHANGED" not in codes(c.warnings)
    assert [world.read(name, c.worktree) for name in ("a", "b", "moved")] == ["fixed\n", "", ""]
    assert not Path(c.worktree, "wrong").exists()
    assert c.files_changed == 1 + holds
    if not holds:
        ids = [c.id, b.id, a.id][: 2 if change == "merged" else 3]
        assert [each.error for each in world.api.merge_jobs(ids).results] == [None] * len(ids)
        assert (world.read("a"), world.git("status", "-s")) == ("fixed\n", "")


def test_an_update_alone_does_not_finish_a_failed_job(world):
    job = world.run("echo job > a; false")
    for name in ("moved", "a"):  # the second conflicts, so its agent gets a turn
        world.commit({name: "user"})
        job = follow_up(world, job, None, update=True)
        assert job.status == "failed" and "user" in world.read(name, job.worktree)


def test_in_a_terminal_a_name_is_first_that_of_this_repositorys_job(world):
    other = world.make_repo(world.root / "other")
    here, there = (world.run("touch a", name="docs", cwd=str(each)) for each in (world.repo, other))
    assert here.id in world.cli("show", "docs").stdout
    assert "other" not in world.cli("merge", "docs").stdout
    assert world.cli("merge", "docs").returncode == 1
    assert (world.job(here.id).review, world.job(there.id).review) == ("merged", "pending")
    assert str(other) in world.cli("merge", there.id).stdout


def test_the_commands_add_a_short_diff_when_asked(world):
    done = world.cli("--json", "run", "echo x > a", "-a", "shell", "--wait-seconds", 100)
    assert json.loads(done.stdout)["diff"].endswith("+x\n")
    assert "\n+x\n" in world.cli("wait", "echo-x-a", "--with-review").stdout
