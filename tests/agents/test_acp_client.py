"""Our ACP client against a scripted agent. Each message of both is held to the SDK's schema."""

import base64
import json
import os
import sys

import pytest

from tests.support.agents import PNG
from tests.support.tools import ROOT
from tests.support.world import codes, refused, wait_until

CALLS = {
    "initialize": "Initialize",
    "authenticate": "Authenticate",
    "session/new": "NewSession",
    "session/load": "LoadSession",
    "session/resume": "ResumeSession",
    "session/set_mode": "SetSessionMode",
    "session/prompt": "Prompt",
    "session/request_permission": "RequestPermission",
}
SCHEMAS = {method: (f"{name}Request", f"{name}Response") for method, name in CALLS.items()} | {
    "session/set_config_option": (
        "SetSessionConfigOptionSelectRequest",
        "SetSessionConfigOptionResponse",
    ),
    "session/cancel": ("CancelNotification",),
    "session/update": ("SessionNotification",),
}


def wire(world):
    path = world.share_folder() / "wire.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def sent(world, method):
    return [each["params"] for _, each in wire(world) if each.get("method") == method]


def assert_fits(name, value):
    """The SDK drops or replaces what it can't read, so all must come back as it went in."""
    from acp import schema

    # It takes a login method with no type for a "terminal" one, where the protocol says "agent".
    value = {key: each for key, each in value.items() if key != "authMethods"}
    parsed = getattr(schema, name).model_validate(value)
    assert parsed.model_dump(mode="json", by_alias=True, exclude_unset=True) == value


@pytest.fixture(autouse=True)
def _scripted_agents(world):
    folder = world.share_folder()
    script = folder / "acp_agent.py"
    script.write_bytes((ROOT / "tests/support/acp_agent.py").read_bytes())
    command = [os.path.realpath(sys.executable), "-IS", str(script), str(folder)]
    with world.config.open("a", encoding="utf-8") as config:
        config.write(f"[agents.new]\nacp = {command}\n[agents.old]\nacp = {[*command, 'old']}\n")
    yield
    asked = {}
    for _, message in wire(world):
        assert message["jsonrpc"] == "2.0"
        if method := message.get("method"):
            asked[message.get("id")] = method
            if not method.startswith("_"):
                assert_fits(SCHEMAS[method][0], message["params"])
        elif "result" in message:
            assert_fits(SCHEMAS[asked[message["id"]]][1], message["result"])


def steps(*items):
    return "\n".join(f"@{word} {json.dumps(value)}" for word, value in items)


def run(world, *items, agent="new", **arguments):
    return world.run(steps(*items), agent=agent, **arguments)


def follow_up(world, job, *items):
    return world.wait(world.api.follow_up_job(job.id, steps(*items)).job.id)


def test_a_turn_with_a_model_an_effort_and_images_then_a_follow_up(world):
    images = {"small.png": PNG, "large.png": PNG + os.urandom(500_000)}
    world.write(images, world.root)
    job = run(
        world,
        *(("say", "Thinking."), ("ask", ["edit", "a.txt"]), ("cost", 0.5), ("private", None)),
        agent="new:large",
        reasoning_effort="low",
        attachments=[str(world.root / name) for name in images],
    )
    assert (job.status, job.summary, job.files_changed) == ("completed", "-32601", 1)
    chosen = [each["value"] for each in sent(world, "session/set_config_option")]
    assert chosen == ["default", "large", "low"]

    job = follow_up(world, job, ("cost", 0.75), ("say", "Again."))
    assert (job.summary, job.cost_usd, job.cost_source) == ("Again.", 0.75, "reported")
    assert list(job.usage.model_dump().values()) == [200, 40, 10]
    assert len(sent(world, "session/resume")) == 1
    first, second = (each["prompt"][1:] for each in sent(world, "session/prompt"))
    assert ({base64.b64decode(each["data"]) for each in first}, second) == ({*images.values()}, [])


def test_an_older_agents_replay_is_dropped_and_a_lost_session_gets_a_recap(world):
    job = follow_up(world, run(world, ("say", "First."), agent="old"), ("say", "Second."))
    assert (job.summary, sent(world, "session/set_mode")[0]["modeId"]) == ("Second.", "default")
    assert "An old answer." not in world.api.get_job_log(job.id).text

    (world.share_folder() / "forget").touch()
    assert follow_up(world, job, ("say", "Third.")).summary == "Third."
    assert "> Second." in sent(world, "session/prompt")[-1]["prompt"][0]["text"]


def test_unconfined_edit_allows_only_edits_in_the_worktree(world):
    outside = world.repo / "outside.txt"
    asks = (["execute", "ran.txt"], ["edit", str(outside)], ["edit", "a.txt"])
    job = run(world, *(("ask", each) for each in asks), ("say", "Done."))
    assert [each.path for each in world.api.review_job(job.id).files] == ["a.txt"]
    assert (codes(job.warnings), outside.exists()) == (["TOOL_DENIED"], False)
    with refused("ACCESS_DENIED"):
        run(world, ("say", "Done."), access="read")


def test_a_message_cancels_the_turn_and_goes_on_in_its_session(world):
    job = world.start(steps(("hold", None)), agent="new")
    wait_until(lambda: "holding" in world.api.get_job_log(job.id).text, "the agent to hold")
    world.api.follow_up_job(job.id, steps(("say", "Heard.")), if_running="steer")
    job = world.wait(job.id)
    assert (job.status, job.summary, len(job.runs)) == ("completed", "Heard.", 1)
    assert [len(sent(world, f"session/{each}")) for each in ("cancel", "resume")] == [1, 1]
    assert "> @hold" in sent(world, "session/prompt")[1]["prompt"][0]["text"]
    assert "error" not in world.api.get_job_log(job.id).text


@pytest.mark.parametrize(
    ("step", "code", "words", "falls_back"),
    [
        (("reply", {"error": {"code": -32000, "message": "No"}}), "AUTH_FAILED", "log in", True),
        (("say", "Error: 429 slow down"), "RATE_LIMITED", "slow down", True),
        (("cost", 0), "AGENT_FAILED", "no answer", True),
        (("reply", {"result": {"stopReason": "max_tokens"}}), "AGENT_FAILED", "tokens", False),
        (("exit", 3), "AGENT_FAILED", "status 3", False),
    ],
)
def test_a_failure_is_named_even_if_it_looks_like_an_end(world, step, code, words, falls_back):
    first, *others = run(world, step, fallback=["shell"]).runs
    assert (first.error.code, bool(others)) == (code, falls_back)
    assert words in first.error.message


def test_an_unknown_model_is_refused_with_those_on_offer(world):
    assert "small, large" in run(world, ("say", "Done."), agent="new:huge").error.message
    assert sent(world, "session/prompt") == []


def give_quirks(world, **quirks):
    (world.share_folder() / "quirks.json").write_text(json.dumps(quirks), encoding="utf-8")


@pytest.mark.parametrize(
    ("offered", "default", "login", "tried"),
    [
        (["xai.api_key", "browser", "cached_token"], "xai.api_key", "cached_token", "cached_token"),
        (["api-key", "account"], None, "account", "account"),
        (["browser", "sso"], "sso", "sso", "sso"),
        (["account"], None, "logged out", "account"),
        (["oauth", "api-key", "vertex"], None, "vertex", None),
    ],
)
def test_it_is_asked_to_use_its_stored_login_but_never_by_a_guess(
    world, offered, default, login, tried
):
    methods = [{"id": each, "name": each} for each in offered]
    hello = {"authMethods": methods, "_meta": {"defaultAuthMethodId": default}}
    give_quirks(world, hello=hello, login=login)
    job = run(world, ("say", "Done."))
    assert [each["methodId"] for each in sent(world, "authenticate")] == [tried] * bool(tried)
    if login != tried:
        assert job.error.code == "AUTH_FAILED"
    else:
        assert follow_up(world, job, ("say", "Again.")).summary == "Again."
        assert len(sent(world, "session/new")) == 2  # the refused one, and the first run's


def test_a_null_capability_is_missing_and_an_option_needs_no_category(world):
    capabilities = {"loadSession": True, "sessionCapabilities": {"resume": None}}
    plain = {"category": None}
    give_quirks(world, hello={"agentCapabilities": capabilities}, model=plain, thought_level=plain)
    job = run(world, ("say", "Done."), agent="new:large", reasoning_effort="low")
    chosen = [each["configId"] for each in sent(world, "session/set_config_option")]
    assert chosen == ["the-mode", "the-model", "the-thought_level"]
    assert follow_up(world, job, ("say", "Again.")).summary == "Again."
    assert [len(sent(world, f"session/{each}")) for each in ("new", "resume", "load")] == [1, 0, 1]


def test_a_count_that_starts_again_or_is_missing_loses_no_tokens(world):
    job = follow_up(world, run(world, ("say", "1")), ("say", "2"))
    job = follow_up(world, job, ("say", "3"), ("reply", {"result": {"stopReason": "end_turn"}}))
    job = follow_up(world, job, ("say", "4"))
    assert job.usage.output_tokens == 15
    (world.share_folder() / "turns").unlink()
    assert follow_up(world, job, ("say", "5")).usage.output_tokens == 20


@pytest.mark.parametrize(("access", "files"), [("full", 1), ("edit", 0)])
def test_always_is_the_answer_only_where_all_is_allowed(world, access, files):
    question = ("ask", ["edit", "a.txt", ["allow_always", "reject_always"]])
    assert run(world, question, ("say", "Done."), access=access).files_changed == files
