import re
import signal
import time
from pathlib import Path

import pytest

from tests.support.mcp import connect, texts
from tests.support.world import signal_all, wait_until


def finished(mcp, spawned):
    mcp.wait(spawned["id"])
    return mcp.json("check_extension", id=spawned["id"])


@pytest.mark.quick
def test_spawn_check_and_list(world, clis, mcp):
    task = f"{'long ' * 30}\nRUN: echo hi > hi.txt\n{clis.hold}\nSAY: Deployed."
    before = time.time() * 1000
    spawned = mcp.json("spawn_extension", task=task, name=" Auth  Deploy! ")
    assert set(spawned) == {"id", "name", "status", "dir", "startedAt"}
    assert (spawned["name"], spawned["status"]) == ("auth-deploy", "running")
    assert re.fullmatch("[0-9a-f]{8}", spawned["id"])
    assert before - 1 <= spawned["startedAt"] <= time.time() * 1000

    clis.await_hold()
    assert clis.last_call["cwd"] == spawned.pop("dir")
    assert "--dangerously-skip-permissions" in clis.last_call["argv"]
    assert mcp.json("check_extension", id="Auth Deploy") == spawned
    clis.release()
    done = finished(mcp, spawned)
    ended = spawned | {"status": "completed", "finishedAt": done["finishedAt"]}
    duration = done["finishedAt"] - spawned["startedAt"]
    assert done == ended | {"durationMs": duration, "summary": "Deployed.", "costUsd": 0.25}
    assert "merge_job" in texts(mcp.call("check_extension", id="auth-deploy"))[1]
    assert mcp.json("list_extensions") == [ended | {"task": task[:100] + "…"}]


def test_names_order_and_limits(mcp):
    names = [None, "n" * 70, "same", "same"]
    spawned = [mcp.json("spawn_extension", task="short", name=name) for name in names]
    assert [each["name"] for each in spawned[:2]] == [f"ext-{spawned[0]['id']}", "n" * 60]
    assert mcp.json("check_extension", id="same")["id"] == spawned[3]["id"]
    listed = mcp.json("list_extensions", limit=3)
    assert [each["id"] for each in listed] == [each["id"] for each in spawned[:0:-1]]
    assert listed[0]["task"] == "short"
    assert mcp.tools()["list_extensions"].input_schema["properties"]["limit"]["default"] == 10
    for limit in (0, 51):
        assert mcp.error("list_extensions", limit=limit)["code"] == "INVALID_ARGUMENT"
    assert mcp.error("spawn_extension", task="")["code"] == "INVALID_ARGUMENT"
    assert mcp.json("check_extension", id="nope") == {"error": 'no extension named "nope"'}


def test_failures_show_the_end_of_stderr_else_of_stdout(mcp):
    task = "RUN: seq 1000 >&2\nEXIT: 1"
    failed = finished(mcp, mcp.json("spawn_extension", task=task))
    assert failed["status"] == "failed" and not {"summary", "costUsd"} & set(failed)
    assert failed["error"] == "\n".join(map(str, range(1, 1001)))[-2000:]
    quiet = finished(mcp, mcp.json("spawn_extension", task="PLAIN: on stdout\nEXIT: 1"))
    assert "on stdout" in quiet["error"]
    no_json = finished(mcp, mcp.json("spawn_extension", task="PLAIN: no JSON\nEXIT: 0"))
    assert no_json["status"] == "failed" and "no JSON" in no_json["error"]


def test_a_crash_leaves_it_interrupted(world, clis):
    with connect(world) as mcp:
        spawned = mcp.json("spawn_extension", task=f"RUN: echo a > a.txt\n{clis.hold}")
        clis.await_hold()
    signal_all(world.processes(), signal.SIGSTOP, signal.SIGKILL)  # at once, as a power cut does
    wait_until(lambda: not world.processes(), "the processes to die")
    with connect(world) as mcp:
        checked = mcp.ok("check_extension", id=spawned["id"])
    assert (checked["status"], checked["job"]["files_changed"]) == ("interrupted", 1)


def test_without_a_repository_the_work_stays_in_a_scratch_folder(world, clis):
    for flags, cwd in [([], world.home), (["--scratch"], world.repo)]:
        with connect(world, *flags, cwd=cwd) as mcp:
            spawned = mcp.json("spawn_extension", task="RUN: echo hi > hi.txt")
            assert finished(mcp, spawned)["status"] == "completed"
            folder = Path(spawned["dir"])
            assert {each.name for each in folder.iterdir()} == {".git", "hi.txt"}
            assert str(folder) in texts(mcp.call("check_extension", id=spawned["id"]))[1]
            mcp.ok("discard_job", job_id=spawned["id"])
            assert not folder.exists()
            named = mcp.ok("spawn_extension", task="x", cwd=str(world.repo))
            assert mcp.wait(named["id"])["repo"] == str(world.repo)
