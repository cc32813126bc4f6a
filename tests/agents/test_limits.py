"""When a usage limit resets, as each CLI says it."""

import time
from datetime import datetime

import pytest

from orchestrator.agents.failures import reset_time
from tests.support.agents import line, read

NOW = datetime.fromisoformat("2026-12-29T12:15:30-05:00").timestamp()


@pytest.fixture(autouse=True)
def _in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("You've hit your usage limit. Try again at 2:15 PM.", "2026-12-29T14:16-05:00"),
        ("Try again at Jan 1st, 2027 11:35 PM.", "2027-01-01T23:36-05:00"),
        ("Try again at Jul 22nd, 2027 12:05 AM.", "2027-07-22T00:06-04:00"),
        ("Try again at 12:15 PM.", "2026-12-29T12:16-05:00"),
        ("5-hour limit · resets 2:15pm (America/New_York)", "2026-12-29T14:16-05:00"),
        ("resets 3am (Asia/Kolkata)", "2026-12-30T03:01+05:30"),
        ("resets 1am", "2026-12-30T01:01-05:00"),
        ("resets Jan 1, 2027, 11:35pm (America/New_York)", "2027-01-01T23:36-05:00"),
        ("resets Jan 2 at 9am (UTC)", "2027-01-02T09:01+00:00"),
        ("Your quota will reset after 83h19m55s.", "2027-01-01T23:35:25-05:00"),
        ("Please retry in 1.5s.", "2026-12-29T12:15:31.5-05:00"),
        ("Please try again in 500ms", "2026-12-29T12:15:30.5-05:00"),
        ("or try again in 2 days 3 hours and 1 minute.", "2026-12-31T15:16:30-05:00"),
        ("resets Feb 30 at 9am", None),
        ("resets 9:75am", None),
        ("resets 9am (Nowhere/Land)", None),
        ("resets 9am (/etc/passwd)", None),
        ("Try again later.", None),
    ],
)
def test_the_reset_time_is_read_from_a_clis_words(said, expected):
    assert reset_time(said, NOW) == (expected and datetime.fromisoformat(expected).timestamp())


def test_only_a_limit_that_can_reset_is_worth_waiting_for():
    def codex(said):
        return read("codex", [line({"type": "turn.failed", "error": {"message": said}})], 1)[0]

    advertised = codex("You've hit your usage limit. Upgrade to Pro or try again in 2 hours.")
    assert advertised.failure.resets_at.timestamp() == pytest.approx(time.time() + 7200, abs=60)
    for said in ("status: 429", "Rate limit. Try again in 999999999 days."):
        assert (codex(said).failure.is_limit, codex(said).failure.resets_at) == (True, None)
    for said in ("You are out of credits.", "Overloaded. Try again in 5s.", "status: 401"):
        assert not codex(said).failure.is_limit


@pytest.mark.parametrize(("status", "seconds"), [("rejected", 90), ("allowed_warning", None)])
def test_claude_gives_the_exact_time_in_an_event(status, seconds):
    at = int(time.time()) + 90
    events = [
        {"type": "rate_limit_event", "rate_limit_info": {"status": status, "resetsAt": at}},
        {"type": "result", "is_error": True, "api_error_status": 429, "result": "Limit"},
    ]
    resets_at = read("claude", map(line, events), 1)[0].failure.resets_at
    assert (resets_at and resets_at.timestamp()) == (seconds and at)
