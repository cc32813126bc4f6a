import json
import re
import stat
import uuid
from pathlib import Path

import pytest

from tests.support.mcp import connect, log_events, stderr_file, texts
from tests.support.world import wait_until

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
STATUS = {"provider", "jobId", "requestId", "status", "contentFile", "model", "spawnedAt"}
EVENT = {"type", "ts", "request_id", "provider", "tool", "model", "timeout_ms"}


def load(path):
    return json.loads(Path(path).read_bytes())


def failure(mcp, tool, **arguments):
    result = mcp.call(tool, **arguments)
    assert result.is_error, texts(result)
    return texts(result)[0]


@pytest.mark.quick
def test_a_background_ask_from_spawn_to_response(world, clis, mcp):
    prompt = f"Why, oh WHY is this prompt so long, then?\n{clis.hold}\nSAY:   An answer é  "
    result = mcp.call("ask_codex", prompt=prompt)
    spawned = json.loads(*texts(result))
    job_id, slug = spawned["jobId"], "why-oh-why-is-this-prompt-so-lon"
    assert re.fullmatch("[0-9a-f]{8}", job_id) and " " not in texts(result)[0]
    assert spawned == {
        "provider": "codex",
        "jobId": job_id,
        "status": "spawned",
        "contentFile": f"{world.state}/prompts/codex-content-{slug}-{job_id}.json",
        "statusFile": f"{world.state}/jobs/codex-status-{slug}-{job_id}.json",
    }
    assert result.structured_content["job"]["access"] == "edit"
    assert load(spawned["statusFile"])["status"] in ("spawned", "running")

    clis.await_hold()
    running = mcp.json("check_job_status", job_id=job_id)
    assert set(running) == STATUS | {"pid"} and running["status"] == "running"
    assert running == load(spawned["statusFile"]) and mcp.json("list_jobs") == [running]
    assert uuid.UUID(running["requestId"]).version == 4 and re.fullmatch(TIME, running["spawnedAt"])
    late = failure(mcp, "wait_for_job", job_id=job_id, timeout_ms=20)
    assert late == "wait_for_job timed out after 20ms"

    clis.release()
    assert texts(mcp.call("wait_for_job", job_id=job_id)) == ["An answer é"]
    status = load(spawned["statusFile"])
    assert running.pop("pid") > 1
    assert status == running | {"status": "completed", "completedAt": status["completedAt"]}
    assert status == mcp.json("check_job_status", job_id=job_id)
    shared = ("provider", "jobId", "requestId", "model", "spawnedAt", "completedAt")
    content = {key: status[key] for key in shared} | {"prompt": prompt, "response": "An answer é"}
    assert load(spawned["contentFile"]) == content
    assert Path(spawned["statusFile"]).read_text().startswith('{\n  "')

    request, response = log_events(world.state / "logs")
    assert set(request) == EVENT | {"prompt_chars"} and request["prompt_chars"] == len(prompt)
    ending = {"job_id", "duration_ms", "exit_code", "stdout_bytes", "stderr_bytes", "truncated"}
    assert set(response) == EVENT | ending and re.fullmatch(TIME, response["ts"])
    assert (request["type"], response["type"]) == ("request", "response")
    assert request["request_id"] == response["request_id"] == status["requestId"]
    assert (response["job_id"], response["exit_code"], response["truncated"]) == (job_id, 0, False)
    assert (response["tool"], response["timeout_ms"]) == ("ask_codex", 600_000)
    assert (world.state / f"logs/mcp-{response['ts'][:10]}.jsonl").exists()
    wait_until(lambda: stderr_file(world).read_text().count("\n") == 2, "the mirror")
    assert list(map(json.loads, stderr_file(world).read_text().splitlines())) == [request, response]


def test_a_foreground_ask_is_a_job_with_no_files_and_no_logged_id(world, clis, mcp):
    result = mcp.call("ask_gemini", prompt="SAY: hello", background=False, access="read")
    assert texts(result) == ["hello"] and result.structured_content["response"] == "hello"
    assert result.structured_content["job"]["access"] == "read"
    assert clis.last_call["cwd"].startswith(str(world.state / "worktrees"))
    env = clis.last_call["env"]
    assert (env["NO_COLOR"], env["TERM"]) == ("1", "dumb")
    assert texts(mcp.call("ask_codex", prompt="hush", background=False)) == ["(empty response)"]
    assert not list(world.state.glob("jobs/*")) + list(world.state.glob("prompts/*"))
    events = log_events(world.state / "logs")
    assert len(events) == 4 and not any("job_id" in event for event in events)
    assert mcp.json("list_jobs", status_filter="all") == []


def test_the_model_comes_from_the_argument_then_the_variable_then_the_default(world, clis):
    def argv(mcp, tool, **arguments):
        mcp.ok(tool, prompt="x", background=False, **arguments)
        return clis.last_call["argv"]

    with connect(world) as mcp:
        assert "--model=gpt-5.3-codex" in argv(mcp, "ask_codex")
        assert "--model=gemini-3-pro-preview" in argv(mcp, "ask_gemini")
    env = {"MCP_CODEX_DEFAULT_MODEL": "c-1", "MCP_GEMINI_DEFAULT_MODEL": "g-1"}
    with connect(world, env=env) as mcp:
        assert "--model=c-1" in argv(mcp, "ask_codex")
        assert "--model=g-1" in argv(mcp, "ask_gemini")
        chosen = argv(mcp, "ask_codex", model=" o3:mini ", reasoning_effort="xhigh")
        assert {"--model=o3:mini", 'model_reasoning_effort="xhigh"'} <= set(chosen)


def test_bad_arguments_are_refused_before_any_job(world, clis):
    with connect(world, env={"MCP_GEMINI_DEFAULT_MODEL": "--yolo"}) as mcp:
        guide = failure(mcp, "ask_codex", prompt="x", timeout_ms=299_999)
        assert guide.startswith("timeout_ms must be >= 300000.")
        assert "1800000" in guide and "background" in guide
        assert "MCP_GEMINI_DEFAULT_MODEL" in failure(mcp, "ask_gemini", prompt="x")
        for tool, name, values in [
            ("ask_codex", "prompt", ["", " "]),
            ("ask_codex", "model", ["", "-x", "a b", "a/b", "a" * 129]),
            ("ask_codex", "timeout_ms", [0, 300_000.5, 10**30]),
            ("ask_codex", "reasoning_effort", ["max"]),
            ("ask_gemini", "reasoning_effort", ["low"]),
            ("wait_for_job", "job_id", ["ABCDEF12", "abc"]),
            ("wait_for_job", "timeout_ms", [0, 3_600_001]),
            ("kill_job", "signal", ["SIGKILL"]),
            ("list_jobs", "limit", [0]),
            ("list_jobs", "status_filter", ["running"]),
        ]:
            needed = {"prompt": "x"} if tool.startswith("ask") else {"job_id": "0123abcd"}
            for value in values:
                arguments = ({} if tool == "list_jobs" else needed) | {name: value}
                assert name in failure(mcp, tool, **arguments)
        for tool in ("wait_for_job", "check_job_status", "kill_job"):
            assert failure(mcp, tool, job_id="0123abcd") == "job not found: 0123abcd"
        missing = mcp.error("ask_codex", prompt="x", working_directory=str(world.home))
        assert missing["code"] == "NOT_A_REPOSITORY"
        assert mcp.json("list_jobs", status_filter="all") == []


def test_a_failing_cli(world, clis, mcp):
    spawned = mcp.json("ask_codex", prompt="RUN: echo private words >&2\nEXIT: 3")
    status = json.loads(failure(mcp, "wait_for_job", job_id=spawned["jobId"]))
    assert status["status"] == "failed"
    assert status["error"] == "codex exited with code 3: private words"
    assert mcp.json("check_job_status", job_id=spawned["jobId"]) == status
    content = load(spawned["contentFile"])
    assert content["error"] == status["error"] and "response" not in content
    event = log_events(world.state / "logs")[-1]
    assert set(event) == EVENT | {"job_id", "duration_ms", "error_code", "error_message"}
    assert (event["type"], event["error_code"]) == ("error", "CLI_NON_ZERO_EXIT")
    assert event["error_message"] == "codex exited with code 3"

    silent = failure(mcp, "ask_gemini", prompt="EXIT: 7", background=False)
    assert silent == "gemini exited with code 7: no stderr"

    (clis.folder / "codex").write_text("#!/no/such/interpreter\n")
    (clis.folder / "gemini").unlink()
    for cli, code in [("codex", "CLI_SPAWN_ERROR"), ("gemini", "CLI_NOT_FOUND")]:
        text = failure(mcp, f"ask_{cli}", prompt="x", background=False)
        assert text.startswith(f"{cli} failed to start: ") and text.count("failed to start") == 1
        assert "npm install" in text
        assert log_events(world.state / "logs")[-1]["error_code"] == code


def test_a_time_out(world, clis):
    with connect(world, env={"MCP_CLI_TIMEOUT_MS": 700}) as mcp:
        job_id = mcp.json("ask_gemini", prompt=clis.hold)["jobId"]
        status = json.loads(failure(mcp, "wait_for_job", job_id=job_id))
        assert (status["status"], status["error"]) == ("timeout", "gemini timed out after 700ms")
        assert mcp.json("list_jobs", status_filter="failed") == [status]
        assert log_events(world.state / "logs")[-1]["error_code"] == "CLI_TIMEOUT"
        mcp.ok("ask_gemini", prompt="x", timeout_ms=300_000, background=False)
        assert log_events(world.state / "logs")[-1]["timeout_ms"] == 300_000


def test_the_output_cap_counts_what_the_plain_cli_would_print(world, mcp):
    big = "FILL: 1048577"
    assert mcp.ok("ask_codex", prompt="NOISE: 3000000\nSAY: ok", background=False)
    whole = mcp.call("ask_codex", prompt="FILL: 1048576", background=False)
    assert texts(whole) == ["x" * 1048576]
    over = mcp.call("ask_codex", prompt=f"RUN: echo kept > kept.txt\n{big}", background=False)
    assert texts(over)[0] == "codex output exceeded MCP_MAX_OUTPUT_BYTES=1048576 bytes"
    assert over.is_error and over.structured_content["job"]["files_changed"] == 1
    assert log_events(world.state / "logs")[-1]["error_code"] == "CLI_OUTPUT_LIMIT_EXCEEDED"
    assert mcp.ok("delegate_to_codex", prompt=big)["success"]


def test_a_chosen_output_cap_holds_for_all_jobs_and_counts_stderr(world, clis):
    with connect(world, env={"MCP_MAX_OUTPUT_BYTES": 1000}) as mcp:
        prompt = "RUN: head -c 600 /dev/zero >&2\nFILL: 600"
        text = failure(mcp, "ask_gemini", prompt=prompt, background=False)
        assert text == "gemini output exceeded MCP_MAX_OUTPUT_BYTES=1000 bytes"
        assert mcp.run("head -c 2000 /dev/zero")["error"]["code"] == "CLI_OUTPUT_LIMIT_EXCEEDED"


def test_a_kill_is_final_and_keeps_the_work(clis, mcp):
    for given, signal in [({}, "SIGTERM"), ({"signal": "SIGINT"}, "SIGINT")]:
        spawned = mcp.json("ask_codex", prompt=f"RUN: echo so far > part.txt\n{clis.hold}")
        clis.await_hold()
        result = mcp.call("kill_job", job_id=spawned["jobId"], **given)
        status = json.loads(texts(result)[0])
        job = status.pop("job")
        assert set(status) == STATUS | {"killedByUser", "completedAt", "error"}
        assert (status["status"], status["killedByUser"]) == ("failed", True)
        assert status["error"] == f"killed by user with {signal}"
        assert (job["status"], job["files_changed"]) == ("killed", 1)
        assert "allow_incomplete" in texts(result)[1]
        assert status == load(spawned["statusFile"])
        assert mcp.json("kill_job", job_id=spawned["jobId"]) == status | {"job": job}


def test_lists_filter_and_span_folders_and_providers(world, clis, mcp):
    other = world.make_repo(world.root / "other")
    done = mcp.json("ask_codex", prompt="日本語", working_directory=str(other))
    assert f"-prompt-{done['jobId']}.json" in done["statusFile"]
    assert log_events(world.state / "logs")[0]["cwd"] == str(other)
    done = done["jobId"]
    failed = mcp.json("ask_gemini", prompt="EXIT: 1")["jobId"]
    active = mcp.json("ask_codex", prompt=clis.hold)["jobId"]
    assert mcp.wait(done)["repo"] == str(other) and mcp.wait(failed)

    def listed(**arguments):
        return [each["jobId"] for each in mcp.json("list_jobs", **arguments)]

    assert listed() == [active]
    assert listed(status_filter="completed") == [done]
    assert listed(status_filter="failed") == [failed]
    assert listed(status_filter="all", limit=10**20) == [active, failed, done]
    assert listed(status_filter="all", limit=2) == [active, failed]
    assert mcp.json("kill_job", job_id=done)["status"] == "completed"


def test_a_second_text_says_where_edits_wait(world, mcp):
    first = mcp.call("ask_codex", prompt="RUN: echo 1 > one.txt\nSAY: done", background=False)
    job = first.structured_content["job"]
    answer, note = texts(first)
    assert answer == "done" and first.structured_content["note"] == note
    assert job["branch"] in note and f'merge_job(job_id="{job["id"]}")' in note
    assert world.git("status", "--porcelain") == ""

    _, note = texts(mcp.call("ask_codex", prompt="SAY: looked", background=False))
    assert "unmerged" in note and job["id"] in note
    mcp.ok("merge_job", job_id=job["id"])
    assert texts(mcp.call("ask_codex", prompt="SAY: looked", background=False)) == ["looked"]


def test_untrusted_commands_are_skipped_with_a_note(world, mcp):
    world.commit({".sidebranch.toml": f'setup = "touch {world.root}/ran"\n'})
    answer, note = texts(mcp.call("ask_codex", prompt="SAY: hi", background=False))
    assert answer == "hi" and "sidebranch trust" in note and not (world.root / "ran").exists()


def test_runtime_files_in_the_repository_are_private_and_hidden_from_git(world, clis):
    with connect(world, env={"MCP_RUNTIME_DIR": ".codex-gemini-mcp"}) as mcp:
        spawned = mcp.json("ask_codex", prompt="SAY: hi")
        assert mcp.ok("wait_for_job", job_id=spawned["jobId"])["job"]["review"] == "empty"
    root = world.repo / ".codex-gemini-mcp"
    assert {each.name for each in root.iterdir()} == {"jobs", "prompts", "logs"}
    assert load(spawned["statusFile"])["status"] == "completed"
    assert len(log_events(root / "logs")) == 2
    assert world.git("status", "--porcelain") == ""
    for path in (root, *root.rglob("*"), world.state):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
