"""Delegate, review, merge or discard, prune: with the real CLIs at either end of MCP."""

import json
import subprocess
import uuid

import pytest

from tests.support.agents import RECORDED
from tests.support.mcp import connect
from tests.support.real_clis import (
    changed_files,
    completed,
    requests_with,
    run,
    script,
    start,
)
from tests.support.world import SIDEBRANCH


@pytest.mark.cold
def test_each_cli_edits_a_file_and_one_is_merged(confined_world):
    world = confined_world
    with connect(world) as client:
        started = [
            start(client, agent, f"WRITE: {agent}.txt by {agent}", f"SAY: Wrote {agent}.txt.")
            for agent in RECORDED
        ]
        for agent, job in zip(RECORDED, started, strict=True):
            completed(client, client.wait(job["id"]))
            job = client.ok("review_job", job_id=job["id"])["job"]
            assert (job["summary"], job["warnings"]) == (f"Wrote {agent}.txt.", [])
            assert job["cost_usd"] > 0
            assert job["cost_source"] == ("reported" if agent == "claude" else "estimated")
            assert job["model"]
            assert changed_files(client, job) == [f"{agent}.txt"]
            assert f"+by {agent}\n" in client.ok("get_job_diff", job_id=job["id"])["diff"]
        assert world.git("status", "--porcelain") == ""

        client.ok("merge_job", job_id=started[0]["id"])
        for job in started[1:]:
            client.ok("discard_job", job_id=job["id"])
        client.ok("prune_jobs")

    assert world.git("ls-files").split() == ["README.md", "app.txt", "codex.txt"]
    assert world.git("status", "--porcelain", "--ignored") == ""
    world.assert_nothing_left()


def test_the_installed_clis_are_listed(world):
    with connect(world) as client:
        agents = {agent["name"]: agent for agent in client.ok("list_agents")["agents"]}
    assert all(agents[name]["available"] and agents[name]["version"] for name in RECORDED)
    assert not agents["agy"]["available"]


@pytest.mark.parametrize(
    ("agent", "size"), [("codex", 10**6), ("claude", 2**20), ("gemini", 2**20)]
)
def test_a_long_prompt_that_looks_like_a_command_arrives_whole(world, agent, size):
    filler = f"{uuid.uuid4().hex} " * (size // 33) + "end"
    with connect(world) as client:
        prompt = f"/clear --help\n{filler}\nSAY: Read it."
        job = client.wait(client.ok("start_job", agent=agent, prompt=prompt)["job"]["id"])
        assert completed(client, job)["summary"] == "Read it."
    assert json.dumps(prompt)[1:-1] in json.dumps(requests_with(filler[:33])[-1])


def test_codex_reads_a_prompt_over_its_own_limit_from_a_file(either_world):
    count = 'RUN: grep -c ^filler "$TMPDIR/prompt.txt"'
    with connect(either_world) as client:
        job = run(client, "codex", *["filler"] * 200_000, count, "SAY: {{result}}", access="read")
        assert completed(client, job)["summary"].endswith("200000")


def test_a_job_in_a_subfolder_starts_there_and_may_edit_above_it(world, agent):
    world.commit({"src/a.txt": "a\n"})
    with connect(world) as client:
        job = run(
            client, agent, "WRITE: here.txt x", "WRITE: ../top.txt x", cwd=str(world.repo / "src")
        )
        assert changed_files(client, completed(client, job)) == ["src/here.txt", "top.txt"]


@pytest.mark.parametrize(
    ("agent", "model"),
    [("codex", "gpt-5.3-codex"), ("claude", "claude-opus-5-6"), ("gemini", "gemini-3.8-flash")],
)
def test_model_and_effort_reach_the_provider(world, agent, model):
    mark = uuid.uuid4().hex
    with connect(world) as client:
        job = completed(
            client, run(client, f"{agent}:{model}", f"SAY: {mark}", reasoning_effort="low")
        )
    assert (job["model"], job["usage"]["input_tokens"]) == (model, 1000)
    if agent != "gemini":  # it has no such setting, and names the model in the URL
        body = requests_with(mark)[0]
        assert body["model"] == model
        assert (body.get("reasoning") or body["output_config"])["effort"] == "low"


def as_client(name, world, monkeypatch):
    """The command line of a CLI that has sidebranch as its MCP server."""
    variables = {"SIDEBRANCH_HOME": world.state, "SIDEBRANCH_CONFIG": world.config}
    variables["TEST_WORLD"] = world.root
    options = [part for item in variables.items() for part in ("--env", "{}={}".format(*item))]
    add = [name, "mcp", "add", "sidebranch", *options, "--", SIDEBRANCH, "serve"]
    subprocess.run(add, cwd=world.repo, check=True, capture_output=True)
    if name == "claude":
        # The mock answers at once, and would not wait for the server to start.
        monkeypatch.setenv("MCP_CONNECTION_NONBLOCKING", "false")
        monkeypatch.setenv("MCP_CONNECT_TIMEOUT_MS", "60000")
        return ["claude", "--print", "--allowedTools=mcp__sidebranch"]
    approve = 'mcp_servers.sidebranch.default_tools_approval_mode="approve"'
    return ["codex", "exec", "-c", approve, "-c", "mcp_servers.sidebranch.required=true", "-"]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_real_cli_as_the_client_starts_and_merges_a_job(world, name, monkeypatch):
    task = {"agent": "shell", "prompt": "echo delegated > new.txt", "name": "errand"}
    prompt = script(
        f"CALL: start_job {json.dumps(task)}",
        'CALL: await_jobs {"job_ids": ["errand"]}',
        'CALL: merge_job {"job_id": "errand", "message": "Run an errand"}',
        "SAY: {{result}}",
    )

    result = subprocess.run(
        as_client(name, world, monkeypatch),
        cwd=world.repo,
        input=prompt,
        capture_output=True,
        encoding="utf-8",
    )

    assert result.returncode == 0, result.stderr
    assert world.git("log", "-1", "--format=%s") == "Run an errand", result.stdout + result.stderr
    assert world.git("rev-parse", "--short", "HEAD") in result.stdout
    assert world.read("new.txt") == "delegated\n"
    world.assert_nothing_left()
