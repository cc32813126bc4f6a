"""Output that is huge, binary or not the expected JSON."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.agents import BUILT_IN
from tests.support.agents import RECORDED, line, read, request, transcript

pytestmark = pytest.mark.quick

CLIS = [name for name, agent in BUILT_IN.items() if not agent.is_command]
ODD_VALUES = [None, True, -1, 1e308, float("nan"), "", "\ud800", "../*", [], [None], {}, {"a": []}]


@pytest.mark.parametrize("name", CLIS)
@pytest.mark.parametrize(
    "output",
    [b"Please update.\n", b"\xff\x00\xfe\n", b"[1]\n", b'{"type": 3}\n', b'{"a":' * 100_000],
    ids=["words", "binary", "list", "odd-type", "deep"],
)
def test_a_clean_exit_without_a_result_is_a_failure(name, output):
    report, _ = read(name, [output])
    assert report.failure.code == "AGENT_FAILED"
    assert "without a result" in report.failure.message


@pytest.mark.parametrize("name", RECORDED)
def test_stray_lines_are_logged_and_do_no_harm(name):
    report, activity = read(name, [b"An update is available\n", *transcript(name, "plain")])
    assert (report.summary, report.failure) == ("The answer is 42.", None)
    assert activity.startswith("An update is available")


def damaged(value, draw):
    if isinstance(value, dict | list) and value and draw(st.integers(0, 5)):
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value[key] = damaged(value[key], draw)
        return value
    return draw(st.sampled_from(ODD_VALUES))


@pytest.mark.parametrize("name", RECORDED)
@settings(deadline=None, max_examples=60, database=None)
@given(case=st.sampled_from(["shell", "denied", "http-429"]), data=st.data())
def test_any_field_may_hold_anything(name, case, data):
    events = [damaged(json.loads(text), data.draw) for text in transcript(name, case)]

    report, activity = read(name, map(line, events), model="gpt-5.3-codex")

    texts = [activity, report.summary, report.model, report.failure and report.failure.message]
    json.dumps(
        [texts, report.cost_usd, report.totals], ensure_ascii=False, allow_nan=False
    ).encode()
    assert report.cost_usd is None or report.cost_usd >= 0


@pytest.mark.parametrize("bad_id", ["--yolo", "../../x", "*", "a b"])
def test_an_id_that_could_be_an_option_or_a_path_is_not_kept(bad_id):
    report, _ = read("codex", [line({"type": "thread.started", "thread_id": bad_id})])
    assert report.conversation_id is None


CHUNK = "x" * 2**18
FLOODS = {
    "shell": CHUNK.encode(),
    "claude": CHUNK.encode(),
    "codex": line({"type": "item.completed", "item": {"type": "agent_message", "text": CHUNK}}),
    "gemini": line({"type": "message", "role": "assistant", "content": CHUNK}),
    "agy": line(
        {
            "event": "step_update",
            "step_update": {"step_type": "agent_response", "text_delta": CHUNK},
        }
    ),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_is_counted_but_not_kept(name):
    reader = BUILT_IN[name].reader(request())
    tracemalloc.start()
    try:
        for _ in range(256):
            reader.feed(FLOODS[name])
        reader.finish(0, "")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert reader.counted_bytes == 64 * 2**20
    assert peak < 16 * 2**20


@pytest.mark.parametrize("name", RECORDED)
def test_the_json_around_an_answer_does_not_count_as_output(name):
    reader = BUILT_IN[name].reader(request())
    for text in transcript(name, "shell"):
        reader.feed(text)
    assert reader.counted_bytes == len("Ran both.")


@pytest.mark.parametrize(
    ("name", "status", "said", "falls_back"),
    [
        ("codex", None, "To use Codex with your ChatGPT plan, upgrade to Plus", True),
        ("codex", None, "Your workspace is out of credits", True),
        ("codex", None, "You hit your spend cap", True),
        ("claude", 402, "API Error: 402", True),
        ("claude", 404, "There's an issue with the selected model", True),
        ("claude", 400, "Claude Opus is not available with the Claude Pro plan", True),
        ("claude", 400, "Prompt is too long", False),
    ],
)
def test_a_refused_plan_or_payment_falls_back(name, status, said, falls_back):
    events = {
        "codex": {"type": "turn.failed", "error": {"message": said}},
        "claude": {"type": "result", "is_error": True, "api_error_status": status, "result": said},
    }
    failure = read(name, [line(events[name])], 1)[0].failure
    assert (failure.try_another, said in failure.message) == (falls_back, True)
