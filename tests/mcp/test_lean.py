"""The short paths: few calls, and small replies."""

import json

import pytest

from tests.support.mcp import connect, texts


@pytest.mark.quick
def test_one_change_in_two_calls(world):
    with connect(world, "--lean") as server:
        assert "ask_codex" not in server.tools()
        result = server.call("start_job", prompt="echo x > a", agent="shell", wait_seconds=100)
        started = result.structured_content
        assert json.loads(texts(result)[0]) == started
        job = started["job"]
        assert started.keys() == {"job", "files", "diff"} and started["diff"].endswith("+x\n")
        assert started["files"] == [{"path": "a", "change": "added", "insertions": 1}]
        assert job.keys() == {
            *("id", "name", "status", "review", "head_commit", "files_changed", "commit_message"),
            "ready",
        }
        whole = world.api.review_job(job["id"]).model_dump(mode="json")
        assert server.ok("review_job", job_id=job["id"]) == whole
        merged = server.ok("merge_job", job_id=job["id"], expected_head=job["head_commit"])
        assert merged.keys() == {"job", "commit", "operation_id", "pending"}
        assert (merged["job"]["review"], world.read("a")) == ("merged", "x\n")


def test_what_went_wrong_and_an_answer_stay_whole(world):
    tasks = [
        {"name": "red", "prompt": "touch a", "checks": ["true", "echo why; false"]},
        {"name": "long", "prompt": "seq 9999 > b; touch $(seq 200)"},
        {"name": "answer", "prompt": """echo '{"a": null, "b": []}'""", "answer_schema": {}},
    ]
    with connect(world, "--lean") as server:
        ids = [job["id"] for job in server.ok("start_jobs", tasks=tasks, agent="shell")["jobs"]]
        awaited = server.ok("await_jobs", job_ids=ids, with_review=True, timeout_seconds=100)
    red, _, answer = awaited["jobs"]
    assert red["checks_passed"] is False and [each["output"] for each in red["checks"]] == ["why\n"]
    assert awaited["reviews"][ids[0]]["blockers"][0]["code"] == "CHECKS_FAILED"
    long = awaited["reviews"][ids[1]]
    assert "diff" not in long and len(long["files"]) + long["more_files"] == 201
    assert answer["answer"] == {"a": None, "b": []}


def test_without_lean_a_result_gains_fields_only_when_asked(world):
    with connect(world) as server:
        held = "until test -e go; do sleep 0.05; done"
        started = server.ok("start_job", prompt=held, agent="shell", wait_seconds=0.1)
        assert started.keys() == {"job"} and started["job"]["review"] is None
        ids = [started["job"]["id"]]
        assert server.ok("await_jobs", timeout_seconds=0).keys() == {"jobs", "pending_ids"}
        assert server.ok("await_jobs", timeout_seconds=0, with_review=True)["reviews"] == {}
        error = server.error("start_job", prompt="true", agent="shell", wait_seconds=1e9)
        assert "wait_seconds" in error["message"]
        assert [job["id"] for job in server.ok("find_jobs")["jobs"]] == ids
        done = server.ok("start_job", prompt="touch a", agent="shell", wait_seconds=100)
        assert (done.keys(), done["blockers"]) == (
            {"job", "files", "blockers", "conflicts_with", "diff"},
            [],
        )

        assert "publish_job" not in server.tools()
        world.configure("allow_publish = true")
        assert "publish_job" in server.tools()
        assert "no remote" in server.error("publish_job", job_id=done["job"]["id"])["message"]
