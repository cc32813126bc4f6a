"""Follow-ups, refusals by the provider, kills and budgets. Each mock reply takes 1000 tokens."""

import json
import shutil
import uuid

import pytest

from tests.support.mcp import connect
from tests.support.real_clis import (
    changed_files,
    completed,
    follow_up,
    log,
    requests_with,
    run,
    start,
    wait_for_file,
)
from tests.support.world import wait_until

CONVERSATIONS = {"codex": ".codex/sessions", "claude": ".claude/projects", "gemini": ".gemini/tmp"}


@pytest.fixture
def one_model(agent):
    """Without a model, gemini spends a request on choosing one."""
    return "gemini:gemini-3.8-flash" if agent == "gemini" else agent


def test_a_follow_up_continues_the_conversation_and_adds_up(world, one_model):
    first_mark, second_mark = uuid.uuid4().hex, uuid.uuid4().hex
    with connect(world) as client:
        first = completed(client, run(client, one_model, "WRITE: a.txt x", f"SAY: {first_mark}"))
        job = completed(client, follow_up(client, first, "WRITE: b.txt x", f"SAY: {second_mark}"))
        assert changed_files(client, job) == ["a.txt", "b.txt"]
        assert "recap" not in log(client, job)

    assert first_mark in json.dumps(requests_with(second_mark)[-1])
    assert job["usage"] == {"input_tokens": 4000, "cached_input_tokens": 800, "output_tokens": 200}
    assert job["cost_usd"] == pytest.approx(2 * first["cost_usd"])


def test_a_lost_conversation_gets_a_recap(world, agent):
    mark = uuid.uuid4().hex
    with connect(world) as client:
        job = completed(client, run(client, agent, "WRITE: a.txt x", "SAY: Wrote the first file."))
        shutil.rmtree(world.home / CONVERSATIONS[agent])
        job = completed(client, follow_up(client, job, mark))
        assert "recap" in log(client, job)
    assert "Wrote the first file." in json.dumps(requests_with(mark)[-1])


@pytest.mark.parametrize(("status", "code"), [(401, "AUTH_FAILED"), (429, "RATE_LIMITED")])
def test_a_refusal_is_named_and_the_work_so_far_kept(world, one_model, status, code):
    with connect(world) as client:
        job = run(client, one_model, "WRITE: a.txt x", f"FAIL: {status}")
        assert (job["status"], job["error"]["code"]) == ("failed", code)
        assert changed_files(client, job) == ["a.txt"]
    assert job["usage"]["input_tokens"] == 1000
    assert job["cost_usd"] > 0


def test_a_killed_job_keeps_its_work_and_cost_and_can_go_on(either_world, one_model):
    world = either_world
    hold = "RUN: setsid sleep 600 >/dev/null 2>&1 & touch a.txt; sleep 600"
    with connect(world, env={"IS_SANDBOX": 1}) as client:
        job = start(client, one_model, hold, access="full")
        wait_for_file(world, job, "a.txt")
        client.ok("kill_job", job_id=job["id"])
        killed = client.wait(job["id"])

        assert killed["status"] == "killed"
        assert world.processes("sleep") == []
        assert changed_files(client, killed) == ["a.txt"]
        assert killed["usage"]["input_tokens"] == 1000
        assert killed["cost_usd"] > 0

        job = completed(client, follow_up(client, job, "SAY: Went on."))
        assert (job["summary"], job["usage"]["input_tokens"]) == ("Went on.", 2000)


def test_a_budget_stops_a_job_while_it_runs(world, one_model):
    with connect(world) as client:
        reply = completed(client, run(client, one_model, "SAY: One reply."))["cost_usd"]
        steps = ("WRITE: a.txt x", "WRITE: b.txt x", "SLEEP: 90", "WRITE: late.txt x")
        job = run(client, one_model, *steps, max_cost_usd=1.5 * reply)

        assert (job["status"], job["error"]["code"]) == ("failed", "BUDGET_EXCEEDED")
        # The stop races with the second write, which claude begins in `b.txt.tmp.*`.
        written = [
            "b.txt" if name.startswith("b.txt.tmp.") else name
            for name in changed_files(client, job)
        ]
        assert written in (["a.txt"], ["a.txt", "b.txt"])
    assert job["cost_usd"] == pytest.approx(2 * reply)


def test_a_follow_up_that_is_killed_in_a_request_is_remembered(world, one_model):
    stopped, last = uuid.uuid4().hex, uuid.uuid4().hex
    with connect(world) as client:
        job = completed(client, run(client, one_model, "SAY: First."))
        client.ok("follow_up_job", job_id=job["id"], prompt=f"{stopped}\nSLEEP: 600")
        wait_until(lambda: requests_with(stopped), "its request")
        client.ok("kill_job", job_id=job["id"])
        completed(client, follow_up(client, job, f"SAY: {last}"))
    assert stopped in json.dumps(requests_with(last)[0])


def test_a_follow_up_gets_what_is_left_of_the_budget(world):
    with connect(world) as client:
        reply = completed(client, run(client, "claude", "SAY: One reply."))["cost_usd"]
        job = completed(client, run(client, "claude", "WRITE: a.txt x", max_cost_usd=4.5 * reply))
        job = completed(client, follow_up(client, job, "WRITE: b.txt x"))
        job = follow_up(client, job, "WRITE: c.txt x", "SLEEP: 90")
    assert job["error"]["code"] == "BUDGET_EXCEEDED"
    assert job["cost_usd"] == pytest.approx(5 * reply)


def test_the_daily_budget_stops_a_running_job(world):
    world.configure("daily_budget_usd = 0.000001\n")
    with connect(world) as client:
        job = run(client, "codex", "WRITE: a.txt x", "SLEEP: 90")
        assert job["error"]["code"] == "BUDGET_EXCEEDED"
        assert changed_files(client, job) == ["a.txt"]
