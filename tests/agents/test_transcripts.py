"""What the readers make of the real CLIs' recorded output."""

import json

import pytest

from tests.support.agents import RECORDED, line, read, replay, replies, tokens, transcript

pytestmark = pytest.mark.quick

each_cli = pytest.mark.parametrize("name", RECORDED)


@each_cli
def test_an_edit_gives_summary_activity_and_tokens(name):
    report, activity = replay(name, "edit")

    assert report.summary == "Wrote out.txt."
    assert (report.failure, report.denied) == (None, [])
    assert report.conversation_id.encode() in transcript(name, "edit")[0]
    assert "out.txt" in activity.splitlines()[0]
    assert activity.endswith("Wrote out.txt.")
    assert tokens(report) == replies(3 if name == "gemini" else 2)  # it asks which model to use


@each_cli
def test_a_command_that_fails_is_activity_and_no_failure(name):
    report, activity = replay(name, "shell")

    assert report.failure is None
    assert "echo hello | tee out.txt" in activity
    assert "\n  hello\n" in activity
    assert "exit 3" in activity


def test_claude_reports_its_cost():
    report, _ = replay("claude", "shell")
    assert (report.cost_usd, report.cost_source) == (pytest.approx(0.01272), "reported")
    assert report.model == "claude-opus-5-6"


def test_cost_is_estimated_from_list_prices():
    report, _ = replay("codex", "plain", model="gpt-5.3-codex")
    expected = (800 * 1.75 + 200 * 0.175 + 50 * 14) / 1e6
    assert (report.cost_usd, report.cost_source) == (pytest.approx(expected), "estimated")


def test_gemini_names_the_model_that_did_the_work():
    report, _ = replay("gemini", "edit")
    assert (report.model, report.cost_source) == ("gemini-3.8-flash", "estimated")


@pytest.mark.parametrize("model", [None, "a-model-nobody-lists"])
def test_an_unknown_price_is_not_zero(model):
    report, _ = replay("codex", "plain", model=model)
    assert (report.cost_usd, report.cost_source) == (None, None)
    assert tokens(report) == replies(1)


def test_a_sum_of_requests_is_not_priced_as_one_long_request():
    def cost(input_tokens):
        event = {"type": "turn.completed", "usage": {"input_tokens": input_tokens}}
        return read("codex", [line(event)], model="gpt-6.3-astra")[0].cost_usd

    assert cost(5_000_000) == pytest.approx(cost(1000) * 5000)


@each_cli
def test_a_resumed_run_counts_only_itself(name):
    first, _ = replay(name, "plain")
    totals = json.loads(json.dumps(first.totals))
    second, _ = replay(name, "resume", conversation_id=first.conversation_id, totals_before=totals)

    assert second.summary == "Still 42."
    assert tokens(second) == tokens(first)
    assert second.cost_usd == pytest.approx(first.cost_usd)


def test_a_claude_with_only_running_totals_is_counted_by_their_growth():
    first, _ = replay("claude", "plain")
    events = [json.loads(text) for text in transcript("claude", "resume")]
    del events[-1]["model_usage_since_last_result"]
    resumed = {"conversation_id": first.conversation_id, "totals_before": first.totals}

    second, _ = read("claude", map(line, events), **resumed)

    assert (tokens(second), second.cost_usd) == (replies(1), pytest.approx(0.00424))


def test_totals_of_another_conversation_are_ignored():
    first, _ = replay("codex", "shell")
    assert tokens(replay("codex", "plain", totals_before=first.totals)[0]) == replies(1)


@each_cli
@pytest.mark.parametrize(
    ("case", "code"),
    [("http-401", "AUTH_FAILED"), ("http-429", "RATE_LIMITED"), ("http-500", "AGENT_FAILED")],
)
def test_a_providers_failure_is_named_and_allows_a_fallback(name, case, code):
    report, _ = replay(name, case)
    assert (report.failure.code, report.failure.try_another) == (code, True)
    assert report.summary is None


@each_cli
def test_an_interrupted_run_is_no_success_and_can_be_resumed(name):
    report, _ = replay(name, "sigint")
    assert (report.failure.code, report.failure.try_another) == ("AGENT_FAILED", False)
    assert report.conversation_id


@pytest.mark.parametrize(
    ("name", "case", "denied"),
    [
        ("codex", "denied", ["apply_patch"]),
        ("claude", "denied", ["Write", "Bash"]),
        ("claude", "denied-commit", ["Bash git commit --allow-empty -m x"]),
        ("gemini", "denied", ["write_file", "run_shell_command"]),
    ],
)
def test_denied_calls_are_listed(name, case, denied):
    report, _ = replay(name, case)
    assert (report.denied, report.failure) == (denied, None)


@pytest.mark.parametrize(
    ("name", "stderr"),
    [
        ("codex", "Error: thread/resume failed: no rollout found for thread id 01a2 (code -32600)"),
        ("claude", "No conversation found with session ID: 01a2"),
        ("gemini", 'Error resuming session: Invalid session identifier "01a2".'),
    ],
)
def test_a_lost_conversation_is_recognised(name, stderr):
    assert read(name, [], 1, stderr, conversation_id="01a2")[0].failure.unknown_conversation
