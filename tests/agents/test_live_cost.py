"""Cost is known while a run goes on, from whatever its CLI gives away first."""

import os

import pytest

from orchestrator.agents import BUILT_IN
from tests.support.agents import line, replies, request, tokens, transcript

pytestmark = pytest.mark.quick


def codex_total(count):
    usage = dict(
        zip(("input_tokens", "cached_input_tokens", "output_tokens"), replies(count), strict=True)
    )
    return line({"type": "token_usage_record", "payload": {"thread_token_usage": usage}})


def gemini_reply(time):
    usage = {"input": 1000, "cached": 200, "output": 40, "thoughts": 10, "total": 1050}
    return line({"timestamp": f"2026-12-25T{time}Z", "tokens": usage, "model": "gemini-3.8-flash"})


def started(name, home, journal):
    reader = BUILT_IN[name].reader(request(env={"HOME": str(home)}))
    reader.feed(transcript(name, "shell")[0])
    path = home / journal.format(id=reader.progress().conversation_id)
    path.parent.mkdir(parents=True)
    return reader, path


CODEX_JOURNAL = ".codex/sessions/2026/12/25/rollout-2026-12-25T17-21-55-{id}.jsonl"


def test_codex_is_followed_through_its_session_file(tmp_path):
    reader, journal = started("codex", tmp_path, CODEX_JOURNAL)
    assert reader.progress().cost_usd is None

    context = line({"type": "turn_context", "payload": {"model": "gpt-5.3-codex"}})
    journal.write_bytes(context + codex_total(1) + codex_total(2)[:30])
    first = reader.progress()
    assert (first.model, tokens(first)) == ("gpt-5.3-codex", replies(1))

    journal.write_bytes(context + codex_total(1) + codex_total(2) + codex_total(2))
    assert tokens(reader.progress()) == replies(2)

    reader.feed(transcript("codex", "shell")[-1])
    assert reader.finish(0, "").cost_usd == pytest.approx(3 * first.cost_usd)


def test_gemini_counts_each_new_reply_once(tmp_path):
    reader, journal = started("gemini", tmp_path, ".gemini/tmp/repo/chats/session-1-{id:.8}.jsonl")
    of_an_earlier_run, new = gemini_reply("17:00:00.000"), gemini_reply("17:22:18.570")
    journal.write_bytes(of_an_earlier_run + new + new)

    assert tokens(reader.progress()) == replies(1)
    assert reader.progress().cost_usd > 0

    reader.feed(transcript("gemini", "shell")[-1])
    assert tokens(reader.finish(0, "")) == replies(4)


def test_claude_counts_a_reply_once_though_each_block_repeats_it():
    reader = BUILT_IN["claude"].reader(request())
    init, reply, *_ = transcript("claude", "shell")
    for text in (init, reply, reply):
        reader.feed(text)
    assert reader.progress().usage.input_tokens == 1000


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_a_session_file_that_is_no_file_is_passed_over(tmp_path, make):
    reader, journal = started("codex", tmp_path, CODEX_JOURNAL)
    make(journal)
    assert reader.progress().usage is None
