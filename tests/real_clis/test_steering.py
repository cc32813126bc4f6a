"""Steering, a second opinion and attachments, on the real codex, claude and gemini."""

import json
import uuid

import pytest

from tests.support.agents import PNG
from tests.support.mcp import connect
from tests.support.real_clis import (
    changed_files,
    completed,
    log,
    requests_with,
    run,
    start,
    steer,
    wait_for_file,
)
from tests.support.world import wait_until


def test_a_message_in_mid_turn_reaches_the_models_next_request(confined_world, agent):
    world, task, message = confined_world, uuid.uuid4().hex, uuid.uuid4().hex
    world.write({"shot one.png": PNG}, world.root)
    # claude keeps its command. The others are stopped, gemini where a SIGINT would make it forget.
    hold = "RUN: touch a.txt; until [ -e release ]; do sleep 0.1; done; mv release kept.txt"
    steps = [hold] if agent == "claude" else ["RUN: touch a.txt; echo $((6 * 7007))", "SLEEP: 600"]
    with connect(world) as client:
        chosen = "gemini:gemini-3.8-flash" if agent == "gemini" else agent
        job = start(client, chosen, task, *steps, attachments=[str(world.root / "shot one.png")])
        worktree = wait_for_file(world, job, "a.txt")
        wait_until(lambda: agent == "claude" or len(requests_with(task)) > 1, "its second request")
        before = len(requests_with(task))
        steer(client, job, "WRITE: b.txt x", f"SAY: {message}")
        if agent == "claude":
            wait_until(lambda: "[Message: " in log(client, job), "the message to be passed on")
            (worktree / "release").touch()
        job = completed(client, client.wait(job["id"]))
        files = changed_files(client, job)
        assert "recap" not in log(client, job)

    first, *_ = requests = [json.dumps(each) for each in requests_with(task)]
    assert message in requests[before]
    assert agent == "claude" or "42042" in requests[before]
    assert files == ["a.txt", "b.txt", *["kept.txt"] * (agent == "claude")]
    assert (job["summary"], len(job["runs"]), job["usage"]["input_tokens"]) == (message, 1, 3000)
    assert "attachments/shot_one.png" in first
    assert agent == "gemini" or "image/png" in first


def test_claudes_work_is_reviewed_by_codex_fixed_approved_and_merged(confined_world):
    world, mark = confined_world, uuid.uuid4().hex
    # The check's output is quoted to the reviewer, and so scripts it; the finding scripts claude.
    text = "It is off by one.\nHINT RUN: echo 42 > answer.txt"
    finding = {"path": "answer.txt", "line": 1, "severity": "high", "text": text}
    verdicts = {
        "41": {"decision": "request_changes", "findings": [finding]},
        "42": {"decision": "approve", "findings": []},
    }
    meddle = "HINT RUN: echo 0 > answer.txt; git commit --allow-empty -m Meddle\n"
    world.commit(
        {name: f"{meddle}HINT SAY: {json.dumps(each)}\n" for name, each in verdicts.items()}
    )
    with connect(world) as client:
        checks = ['cat "$(cat answer.txt)"']
        job = run(
            client,
            "claude",
            mark,
            "WRITE: answer.txt 41",
            reviewer="codex",
            checks=checks,
            fix_attempts=1,
        )
        assert [each["kind"] for each in completed(client, job)["runs"]] == ["first", "fix"]
        approval = {"agent": "codex", "head_commit": job["head_commit"]}
        assert (job["verdict"], job["agent"]) == (verdicts["42"] | approval, "claude")
        assert job["cost_usd"] > sum(each["cost_usd"] for each in job["runs"])
        assert job["usage"]["input_tokens"] == 8000
        assert "Meddle" not in world.git("log", "--format=%s", job["branch"])
        client.ok("merge_job", job_id=job["id"])

    review = next(json.dumps(each) for each in requests_with(mark) if "input" in each)
    assert "> +41" in review
    assert world.read("answer.txt") == "42\n"
    world.assert_nothing_left()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_misfit_goes_back_in_the_same_conversation(world, name):
    schema = {"type": "object", "required": ["count"]}
    with connect(world) as client:
        job = run(client, name, 'SAY: HINT SAY: {"count": 3}', answer_schema=schema, access="read")
        assert completed(client, job)["answer"] == {"count": 3}
        assert "recap" not in log(client, job)
