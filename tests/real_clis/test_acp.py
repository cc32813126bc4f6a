"""The real ACP agents. CI has opencode and kimi, and a long run all four."""

import json
import uuid

import pytest

from tests.support.agents import PNG
from tests.support.mcp import connect
from tests.support.real_clis import (
    ACP_AGENTS,
    changed_files,
    completed,
    follow_up,
    log,
    requests_with,
    run,
    start,
    steer,
    wait_for_file,
    warnings,
)

each_agent = pytest.mark.parametrize("name", ACP_AGENTS)


def in_worktree(world, client, name, **arguments):
    """A job that has only answered. The mock needs absolute paths, which are now known."""
    job = completed(client, run(client, name, "RUN: touch first.txt", "SAY: Began.", **arguments))
    return job, world.job(job["id"]).worktree


@each_agent
def test_it_edits_is_followed_up_and_is_merged(confined_world, name):
    world, mark = confined_world, uuid.uuid4().hex
    world.write({"shot.png": PNG}, world.root)
    with connect(world) as client:
        first, worktree = in_worktree(
            world, client, name, attachments=[str(world.root / "shot.png")]
        )
        job = follow_up(client, first, f"WRITE: {worktree}/second.txt by {name}", f"SAY: {mark}")
        assert (completed(client, job)["summary"], job["warnings"]) == (mark, [])
        assert "$ touch first.txt" in log(client, job)
        assert "recap" not in log(client, job)
        client.ok("merge_job", job_id=job["id"])

    sent = json.dumps(requests_with(mark)[-1])
    assert "Began." in sent
    assert "data:image/" in sent or name == "qwen"  # it shows none to a model that it lacks
    assert (world.read("first.txt"), world.read("second.txt")) == ("", f"by {name}\n")
    assert job["model"] in ("mock-model", "mock/mock-model", None)
    if name == "opencode":
        assert (job["cost_usd"], job["cost_source"]) == (pytest.approx(4 * 0.0013), "reported")
        assert job["usage"] is None
    else:
        assert list(job["usage"].values()) == [4000, 800, 200]
    world.assert_nothing_left()


@each_agent
def test_a_refused_login_is_a_failure_and_falls_back(confined_world, name):
    with connect(confined_world) as client:
        job = run(client, name, "FAIL: 401 /completions", "SAY: Done it.", fallback=["codex"])
    assert job["runs"][0]["error"]["code"] == "AUTH_FAILED"
    assert (job["agent"], job["summary"]) == ("codex", "Done it.")


def test_kimis_silence_after_a_rate_limit_is_named(confined_world):
    with connect(confined_world) as client:
        job = run(client, "kimi", "RUN: touch a.txt", "FAIL: 429")
        assert (job["error"]["code"], changed_files(client, job)) == ("RATE_LIMITED", ["a.txt"])


@each_agent
def test_a_fault_in_the_task_ends_the_job(confined_world, name):
    with connect(confined_world) as client:
        job = run(client, name, "FAIL: 400", fallback=["codex"])
    assert (job["agent"], job["error"]["code"]) == (name, "AGENT_FAILED")
    assert "Scripted failure 400" in job["error"]["message"]


@each_agent
def test_it_is_steered_in_a_command(confined_world, name):
    world, task, message = confined_world, uuid.uuid4().hex, uuid.uuid4().hex
    with connect(world) as client:
        job = start(client, name, task, "RUN: touch a.txt; sleep 600")
        wait_for_file(world, job, "a.txt")
        steer(client, job, "RUN: touch b.txt", f"SAY: {message}")
        job = completed(client, client.wait(job["id"]))
        assert (job["summary"], changed_files(client, job)) == (message, ["a.txt", "b.txt"])
        assert "recap" not in log(client, job)
    assert task in json.dumps(requests_with(message)[0])
    assert world.processes("sleep") == []


@each_agent
def test_read_changes_nothing_and_reads_an_attachment(confined_world, name):
    world = confined_world
    world.write({"build.log": "the cause\n"}, world.root)
    steps = ("WRITE: a.txt x", "RUN: touch b.txt; cat $SIDEBRANCH_ATTACHMENTS/build.log")
    with connect(world) as client:
        attached = [str(world.root / "build.log")]
        job = run(client, name, *steps, "SAY: {{result}}", access="read", attachments=attached)
        assert "the cause" in completed(client, job)["summary"], log(client, job)
    assert (job["review"], list(warnings(job))) == ("empty", ["TOOL_DENIED"])


@each_agent
def test_unconfined_edit_edits_and_runs_no_command(world, name):
    with connect(world) as client:
        job = start(client, name, "RUN: touch ran.txt", "SAY: Began.")
        worktree = wait_for_file(world, job, "README.md")
        job = completed(client, client.wait(job["id"]))
        assert (job["summary"], list(warnings(job))) == ("Began.", ["TOOL_DENIED"])
        job = completed(client, follow_up(client, job, f"WRITE: {worktree}/a.txt x"))
        assert changed_files(client, job) == ["a.txt"]


def test_any_other_is_one_line_of_config(confined_world):
    world = confined_world
    command = '["gemini", "--acp", "--skip-trust"]'
    world.configure(f'writable = ["{world.home}/.gemini"]\n[agents.own]\nacp = {command}\n')
    with connect(world) as client:
        job, worktree = in_worktree(world, client, "own")
        job = completed(client, follow_up(client, job, f"WRITE: {worktree}/a.txt x"))
        assert changed_files(client, job) == ["a.txt", "first.txt"]


@each_agent
@pytest.mark.parametrize("way", ["landlock", "private network"])
def test_it_works_in_the_other_kinds_of_confinement(request, confined_world, name, way):
    if way == "landlock":
        request.getfixturevalue("landlock_world")
    else:
        confined_world.configure('[network]\nmode = "private"\n')
    with connect(confined_world) as client:
        job, _ = in_worktree(confined_world, client, name)
        assert changed_files(client, job) == ["first.txt"]
