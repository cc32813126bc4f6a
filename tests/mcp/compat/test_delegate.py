import pytest

from tests.support.mcp import connect, raw_server, send, texts

APPROVALS_OFF = {
    "codex": "--sandbox=danger-full-access",
    "claude": "--dangerously-skip-permissions",
    "agy": "--dangerously-skip-permissions",
}


def outcome(result):
    assert not result.is_error, texts(result)
    fields = {k: v for k, v in result.structured_content.items() if k not in ("job", "note")}
    assert texts(result)[0] == fields["final_message"]
    return fields


def test_pong_leaves_nothing_behind(world, clis, mcp):
    for cli, flag in APPROVALS_OFF.items():
        tool = f"delegate_to_{cli}"
        assert "final_message" in mcp.tools()[tool].output_schema["required"]
        result = mcp.call(tool, prompt="Reply with exactly: PONG\nSAY: PONG")
        pong = {"success": True, "final_message": "PONG", "exit_code": 0, "timed_out": False}
        assert outcome(result) == pong and len(result.content) == 1
        assert result.structured_content["job"]["access"] == "read"
        assert flag not in clis.last_call["argv"]
        world.assert_nothing_left()

        job = mcp.ok(tool, prompt="x", auto_approve=True, model="Model 3 (High)")["job"]
        assert job["access"] == "full"
        assert {flag, "--model=Model 3 (High)"} <= set(clis.last_call["argv"])


@pytest.mark.quick
def test_edits_wait_on_a_branch_of_the_repository_that_cwd_names(world, mcp):
    other = world.make_repo(world.root / "other")
    prompt = "RUN: echo a > a.txt; echo chatter >&2\nSAY: wrote"
    result = mcp.call("delegate_to_agy", prompt=prompt, cwd=str(other), auto_approve=True)
    assert "stderr" not in outcome(result) and "merge_job" in texts(result)[1]
    assert not (other / "a.txt").exists()
    mcp.ok("merge_job", job_id=result.structured_content["job"]["id"])
    assert world.read("a.txt", cwd=other) == "a\n"


def test_a_failed_run_is_no_error(clis, mcp):
    def failed(prompt):
        return outcome(mcp.call("delegate_to_claude", prompt=prompt))

    plain = {"success": False, "final_message": "(no output)", "exit_code": 2, "timed_out": False}
    assert failed("EXIT: 2") == plain
    assert failed("RUN: echo broken >&2\nEXIT: 2") == plain | {"stderr": "broken"}
    assert failed("RUN: kill -9 $PPID") == plain | {"exit_code": None}
    loud = failed("RUN: head -c 5100 /dev/zero | tr '\\0' e >&2\nEXIT: 2")
    assert loud["stderr"] == "e" * 5000 + "\n\n[...truncated 100 characters...]"

    (clis.folder / "claude").unlink()
    missing = failed("x")
    assert (missing["success"], missing["exit_code"]) == (False, None)
    assert "npm install" in missing["final_message"]


def test_a_long_message_is_cut(mcp):
    assert mcp.ok("delegate_to_codex", prompt="FILL: 30000")["final_message"] == "x" * 30000
    message = mcp.ok("delegate_to_codex", prompt="FILL: 30007")["final_message"]
    assert message == "x" * 30000 + "\n\n[...truncated 7 characters...]"


def test_bad_arguments(world, mcp):
    schema = mcp.tools()["delegate_to_codex"].input_schema["properties"]
    assert (schema["timeout_seconds"]["default"], schema["auto_approve"]["default"]) == (600, False)
    for name, value in [
        ("prompt", ""),
        ("timeout_seconds", 9),
        ("timeout_seconds", 1801),
        ("model", "--yolo"),
        ("cwd", str(world.root / "missing")),
    ]:
        assert name in mcp.error("delegate_to_codex", **{"prompt": "x", name: value})["message"]


def test_a_time_out(clis, mcp):
    result = mcp.call("delegate_to_codex", prompt=clis.hold, timeout_seconds=10)
    fields = outcome(result)
    assert (fields["success"], fields["timed_out"], fields["exit_code"]) == (False, True, None)


@pytest.mark.parametrize(
    ("mode", "tool", "arguments"),
    [
        ("auto", "delegate_to_codex", {"auto_approve": True}),
        ("legacy", "ask_codex", {"background": False}),
    ],
)
def test_cancelling_stops_the_job_and_keeps_its_work(world, clis, mode, tool, arguments):
    with connect(world, mode=mode) as mcp:
        call = mcp.begin(tool, prompt=f"RUN: echo part > part.txt\n{clis.hold}", **arguments)
        clis.await_hold()
        call.cancel()
        job = mcp.wait(mcp.ok("find_jobs")["jobs"][0]["id"])
    assert job["status"] == "killed"
    assert world.git("show", f"{job['branch']}:part.txt") == "part"


def test_a_blocking_job_runs_on_when_the_client_goes_away(world, clis):
    # By hand, since the SDK's client cancels its calls before it leaves.
    call = {"name": "delegate_to_codex", "arguments": {"prompt": f"{clis.hold}\nSAY: late"}}
    with raw_server(world) as server:
        send(server, {"id": 2, "method": "tools/call", "params": call})
        clis.await_hold()
        server.stdin.close()
        assert server.wait(30) == 0
    [job] = world.api.find_jobs().jobs
    assert job.status == "running"
    clis.release()
    assert world.wait(job.id).summary == "late"
