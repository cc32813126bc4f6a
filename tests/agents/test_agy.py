"""These events are written from agy's published format. They are not recordings."""

import json

import pytest

from orchestrator.agents import BUILT_IN
from tests.support.agents import line, read, replies, request, tokens

pytestmark = pytest.mark.quick


def event(kind, **payload):
    return line({"event": kind, kind: payload})


def usage(count):
    return {
        "input_tokens": 800 * count,
        "cache_read_tokens": 200 * count,
        "output_tokens": 50 * count,
    }


def test_a_run():
    tool = {"step_type": "tool", "tool_name": "run", "tool_info": {"parameters": {"command": "ls"}}}
    reply = {"step_type": "agent_response", "text_delta": "Done.", "usage": usage(1)}
    report, activity = read(
        "agy",
        [
            line({"event": "init", "conversation_id": "c1", "init": {}}),
            event("step_update", state="ACTIVE", **tool),
            event("step_update", state="DONE", **reply),
            event("result", status="SUCCESS", response="Done.", usage=usage(2)),
        ],
    )
    assert (report.summary, report.conversation_id, report.failure) == ("Done.", "c1", None)
    assert (tokens(report), report.cost_usd) == (replies(2), None)
    assert activity == "run ls\nDone."


def test_a_resumed_run_counts_only_itself():
    first, _ = read("agy", [event("result", status="SUCCESS", usage=usage(2))])
    lines = [event("result", status="SUCCESS", usage=usage(3))]
    second, _ = read("agy", lines, conversation_id="c1", totals_before=first.totals)
    assert tokens(second) == replies(1)


def test_denials_failures_and_its_own_time_out():
    denied = event("result", status="SUCCESS", denied_actions=[{"action": "write_file"}])
    assert read("agy", [denied])[0].denied == ["write_file"]
    limited = event("result", status="ERROR", error="RESOURCE_EXHAUSTED")
    assert read("agy", [limited], 1)[0].failure.code == "RATE_LIMITED"
    late = event("result", status="ERROR", finished_reason="print_timeout")
    assert read("agy", [late], 3)[0].timed_out


def test_the_prompt_is_one_json_line_on_stdin():
    stdin = BUILT_IN["agy"].invocation(request(prompt='-p "a"\nb')).stdin
    assert stdin.count(b"\n") == 1
    assert json.loads(stdin)["message"]["content"][0]["text"] == '-p "a"\nb'
