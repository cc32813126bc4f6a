import inspect
import json
import os
import signal

import psutil
import pytest
from mcp import MCPError, types

from orchestrator import Orchestrator
from tests.support.mcp import connect, raw_server, stderr_file, texts
from tests.support.world import HOLD, wait_until

METHODS = {name for name, _ in inspect.getmembers(Orchestrator) if not name.startswith("_")}
METHODS.remove("publish_job")  # which is offered only with allow_publish


@pytest.mark.quick
def test_listing_is_small_flat_and_described(mcp):
    tools = mcp.tools()
    assert len(METHODS) == 19 and len(tools) == 30 and set(tools) > METHODS
    shown = [[tool.name, tool.description, tool.input_schema] for tool in tools.values()]
    assert len(json.dumps(shown)) < 20_000
    for name, tool in tools.items():
        assert tool.title and tool.description and tool.annotations
        assert tool.input_schema["additionalProperties"] is False
        assert all("type" in each for each in tool.input_schema["properties"].values())
        assert name in METHODS or "start_job" in tool.description
    for name in METHODS:
        arguments = list(inspect.signature(getattr(Orchestrator, name)).parameters)[1:]
        assert list(tools[name].input_schema["properties"]) == arguments
    assert tools["review_job"].annotations.read_only_hint
    assert tools["discard_job"].annotations.destructive_hint
    assert "merge_job" in mcp.client.instructions


@pytest.mark.quick
@pytest.mark.cold
@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_whole_loop(world, mode, version):
    with connect(world, mode=mode) as mcp:
        assert mcp.client.protocol_version == version
        job = mcp.run("echo new > new.txt; echo made it")
        assert (job["summary"], job["review"]) == ("made it", "pending")
        review = mcp.call("review_job", job_id=job["id"])
        assert json.loads(texts(review)[0]) == review.structured_content
        assert [each["path"] for each in review.structured_content["files"]] == ["new.txt"]
        assert "+new" in mcp.ok("get_job_diff", job_id=job["id"])["diff"]
        assert "made it" in mcp.ok("get_job_log", job_id=job["id"])["text"]
        merged = mcp.ok("merge_job", job_id=job["id"], expected_head=job["head_commit"])
        assert world.read("new.txt") == "new\n"
        mcp.ok("undo_operation", operation_id=merged["operation_id"])
        assert not (world.repo / "new.txt").exists()
        assert [each["id"] for each in mcp.ok("find_jobs")["jobs"]] == [job["id"]]
        assert mcp.ok("discard_job", job_id=job["id"])["job"]["review"] == "discarded"
        assert mcp.ok("prune_jobs")["jobs"] == []
    world.assert_nothing_left()
    assert "Traceback" not in stderr_file(world).read_text()


def test_attempts_comparison_and_follow_up(mcp):
    prompt = "RUN: echo a > a.txt\nSAY: done"
    ids = [
        job["id"]
        for job in mcp.ok("start_attempts", prompt=prompt, agents=["codex", "claude"])["jobs"]
    ]
    assert mcp.ok("await_jobs", job_ids=ids, timeout_seconds=100)["pending_ids"] == []
    assert [each["path"] for each in mcp.ok("compare_jobs", job_ids=ids)["files"]] == ["a.txt"]
    mcp.ok("follow_up_job", job_id=ids[0], prompt="RUN: echo b > b.txt")
    assert mcp.wait(ids[0])["files_changed"] == 2
    assert mcp.ok("list_agents")["agents"][0]["version"] == "1.2.3"


@pytest.mark.quick
def test_refusals_have_a_code_in_both_halves(world, mcp):
    for tool, arguments, code, words in [
        ("start_job", {"prompt": "x", "acess": "read"}, "INVALID_ARGUMENT", "acess: unknown"),
        ("start_job", {"prompt": "x", "acess": None}, "INVALID_ARGUMENT", "acess: unknown"),
        ("start_job", {}, "INVALID_ARGUMENT", "prompt"),
        ("start_job", {"prompt": "x", "access": "all"}, "INVALID_ARGUMENT", "access"),
        ("start_job", {"prompt": "x", "cwd": str(world.home)}, "NOT_A_REPOSITORY", "git init"),
        ("start_job", {"prompt": "x" * (5 << 20)}, "LIMIT_EXCEEDED", "4 MiB"),
        ("await_jobs", {"timeout_seconds": 1e9}, "LIMIT_EXCEEDED", "24 hours"),
        ("await_jobs", {"job_ids": ["nope"]}, "JOB_NOT_FOUND", "find_jobs"),
        ("kill_job", {"job_id": "nope"}, "JOB_NOT_FOUND", "find_jobs"),
        ("list_agents", {"verbose": True}, "INVALID_ARGUMENT", "verbose"),
    ]:
        result = mcp.call(tool, **arguments)
        error = result.structured_content["error"]
        assert result.is_error and error["code"] == code and words in error["message"], error
        assert json.loads(texts(result)[0]) == result.structured_content
    with pytest.raises(MCPError, match="Unknown tool"):
        mcp.call("publish_job")
    assert mcp.ok("find_jobs", status=None, all_repos=None)["jobs"] == []
    world.assert_nothing_left()


def test_a_list_or_an_object_may_come_as_json_text(mcp):
    tasks = json.dumps([{"name": "[1]", "prompt": "echo 1"}])
    [job] = mcp.ok("start_jobs", tasks=tasks, agent="shell", answer_schema="{}")["jobs"]
    ids = json.dumps([job["id"]])
    assert mcp.ok("await_jobs", job_ids=ids, timeout_seconds=100)["jobs"][0]["answer"] == 1
    assert mcp.error("review_job", job_id=ids)["code"] == "JOB_NOT_FOUND"  # text stays text
    for text in (job["id"], "[1]", "{}", '["a"', "[" * 100_000, '["\\ud800"]'):
        assert mcp.error("await_jobs", job_ids=text)["message"].startswith("job_ids")


def test_bytes_that_are_not_utf8_do_not_end_the_connection(mcp):
    job = mcp.run(r"""printf 'a\377' | tee "$(printf 'caf\351')" """)
    assert job["summary"] == "a\ufffd"
    assert mcp.ok("review_job", job_id=job["id"])["files"][0]["path"].startswith("caf")
    assert "caf" in mcp.ok("get_job_diff", job_id=job["id"])["diff"]


def test_waits_send_progress_block_nothing_and_can_be_cancelled(world, mcp):
    job = world.start_held(name="slow")
    progress = []
    arguments = {"job_ids": [job.id], "timeout_seconds": 100}
    cancelled = mcp.begin("await_jobs", on_progress=progress.append, **arguments)
    waits = [mcp.begin("await_jobs", **arguments) for _ in range(60)]  # more than a thread pool
    wait_until(lambda: len(progress) > 1 and "slow is running" in progress[-1][1], "progress")
    assert progress[0][0] < progress[1][0]
    cancelled.cancel()
    assert mcp.ok("await_jobs", timeout_seconds=0.05)["pending_ids"] == [job.id]
    world.release(job)
    assert {each.result(60).structured_content["jobs"][0]["status"] for each in waits} == {
        "completed"
    }


def test_a_cancelled_merge_still_lands_whole(world, mcp):
    job = mcp.run("echo new > new.txt")
    signing, signed = world.root / "signing", world.root / "signed"
    signer = world.root / "signer"
    signer.write_text(
        f"#!/bin/sh\ncat >/dev/null; touch {signing}; until [ -e {signed} ]; do sleep 0.05; done\n"
        "printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signature\n"
    )
    signer.chmod(0o755)
    world.git("config", "gpg.program", str(signer))
    world.git("config", "commit.gpgsign", "true")
    merge = mcp.begin("merge_job", job_id=job["id"])
    wait_until(signing.exists, "the merge to begin")
    merge.cancel()
    mcp.tools()  # behind the cancellation on the wire
    signed.touch()
    wait_until(lambda: world.job(job["id"]).review == "merged", "the merge")
    assert (world.read("new.txt"), world.git("status", "--porcelain")) == ("new\n", "")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_cwd_beats_the_clients_root_which_beats_the_servers_folder(world, mode):
    other = world.make_repo(world.root / "other é")
    roots = [world.home, other]

    async def list_roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri=each.as_uri()) for each in roots])

    with connect(world, mode=mode, list_roots_callback=list_roots) as mcp:
        job = mcp.run("echo x > x")
        assert job["repo"] == str(other)
        assert [each["id"] for each in mcp.ok("find_jobs")["jobs"]] == [job["id"]]
        assert mcp.ok("find_jobs", cwd=str(world.repo))["jobs"] == []
        roots.clear()
        assert mcp.ok("find_jobs")["jobs"] == []


@pytest.mark.cold
def test_a_job_runs_on_when_its_server_is_killed(world):
    with connect(world) as mcp:
        job = mcp.ok("start_job", prompt=f"{HOLD}; echo late > late.txt", agent="shell")["job"]
        wait_until(lambda: "holding" in mcp.ok("get_job_log", job_id=job["id"])["text"])
        [server] = world.processes("serve")
        os.killpg(os.getpgid(server.pid), signal.SIGKILL)  # the whole group, as codex does
    with connect(world) as mcp:
        [running] = mcp.ok("find_jobs")["jobs"]
        assert running["status"] == "running"
        world.write({"release": ""}, cwd=running["worktree"])
        assert mcp.wait(job["id"])["status"] == "completed"
        mcp.ok("merge_job", job_id=job["id"])
    assert world.read("late.txt") == "late\n"
    assert not list(world.state.glob("listeners/*"))


@pytest.mark.cold
@pytest.mark.parametrize("ending", ["stdin", signal.SIGINT])
def test_an_older_client_is_served_and_its_leaving_ends_the_server(world, ending):
    with raw_server(world) as server:
        wait_until(psutil.Process(server.pid).children, "the standby supervisor")
        server.stdin.close() if ending == "stdin" else server.send_signal(ending)
        server.wait(30)
    assert "Traceback" not in stderr_file(world).read_text()
    wait_until(lambda: not world.processes(), "the standby processes to end")
    with raw_server(world):
        assert len(list(world.state.glob("listeners/*"))) == 1


def test_tool_groups_can_be_chosen(world):
    with connect(world, "--tools", "core") as mcp:
        assert set(mcp.tools()) == METHODS
    with connect(world, "--tools", "ask,delegate") as mcp:
        tools = set(mcp.tools())
    assert tools > METHODS | {"ask_codex", "delegate_to_agy"} and "spawn_extension" not in tools


@pytest.mark.parametrize(
    ("flags", "words"), [(["--tools", "asks"], "extensions"), (["--events"], "--http")]
)
def test_bad_flags_are_refused(world, flags, words):
    result = world.cli("serve", *flags)
    assert result.returncode and words in result.stderr and "Traceback" not in result.stderr
