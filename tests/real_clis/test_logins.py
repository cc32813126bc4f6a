"""A job never logs the user out, and bills only what they chose."""

import json
import os

import pytest

from orchestrator.agents.usage import Tokens, price
from sandbox.system.locks import is_held
from tests.support.login_server import LoginServer, jwt
from tests.support.real_clis import requests_with, script
from tests.support.world import wait_until

TASK = script("SAY: Done.")


@pytest.fixture
def server(confined_world, monkeypatch):
    """Both CLIs have a subscription whose token has expired, and no key."""
    world = confined_world
    world.configure('[network]\nmode = "host"\n')
    config = world.home / ".codex/config.toml"
    text = config.read_text().replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")
    tokens = {"id_token": jwt(-9), "access_token": jwt(-9), "refresh_token": "refresh-0"}
    codex = {"tokens": tokens | {"account_id": "account"}, "last_refresh": "2020-01-01T00:00:00Z"}
    claude = {"accessToken": "old", "refreshToken": "refresh-0", "expiresAt": 1000}
    claude |= {"scopes": ["user:inference"], "subscriptionType": "max"}
    logins = {".codex/auth.json": codex, ".claude/.credentials.json": {"claudeAiOauth": claude}}
    world.write({config: text} | {k: json.dumps(v) for k, v in logins.items()}, world.home)
    with LoginServer(world.share_folder()) as server:
        monkeypatch.delenv("OPENAI_API_KEY")
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("CODEX_REFRESH_TOKEN_URL_OVERRIDE", server.url)
        monkeypatch.setenv("HTTPS_PROXY", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(server.certificate))
        yield server
        server.may_answer.set()
        server.shutdown()


def test_three_codex_jobs_refresh_a_linked_login_once(world, server):
    link, login = world.home / ".codex/auth.json", world.home / "accounts/work.json"
    login.parent.mkdir()
    link.symlink_to(link.rename(login))
    server.may_answer.clear()
    jobs = [world.start(TASK, agent="codex") for _ in range(3)]
    wait_until(lambda: server.received, "the first refresh")
    assert is_held(world.state / "locks/login-codex")

    def has_begun(job):
        return (world.state / "data" / job.id / "tmp/prompt.txt").exists()

    wait_until(lambda: all(map(has_begun, jobs)), "the turns to begin")
    server.may_answer.set()
    assert [world.wait(job.id).error for job in jobs] == [None] * 3
    assert server.received == ["refresh-0"]
    assert server.valid in login.read_text() and link.is_symlink()


def test_codex_inside_another_job_spends_no_token(world, server):
    job = world.run("timeout 3 codex exec --json Hello; cat ~/.codex/auth.json || echo closed")
    assert server.received == [] and job.summary.endswith("closed")


def test_claude_as_an_entry_of_the_config_saves_its_new_token(world, server):
    with world.config.open("a", encoding="utf-8") as config:
        config.write('[agents.mine]\ncommand = ["claude", "-p"]\n')
    assert world.run(TASK, agent="mine").summary == "Done."
    assert server.received == ["refresh-0"]
    assert server.valid in world.read(".claude/.credentials.json", world.home)


@pytest.mark.parametrize("place", ["environment", "settings"])
def test_claude_uses_the_subscription_and_not_a_declined_key(world, server, monkeypatch, place):
    key = "sk-ant-made-up-for-the-users-own-app"
    if place == "environment":
        monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    else:
        settings = {"env": {"ANTHROPIC_API_KEY": key}}
        world.write({".claude/settings.json": json.dumps(settings)}, world.home)
    answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"rejected": [key[-20:]]}}
    world.write({".claude.json": json.dumps(answers)}, world.home)
    task = script(f"SAY: {world.root.name}")
    assert world.run(task, agent="claude").summary == world.root.name
    with open(os.environ["MOCK_MODEL_LOG"], encoding="utf-8") as log:
        used = {json.loads(line)["credential"] for line in log if world.root.name in line}
    login = json.loads(world.read(".claude/.credentials.json", world.home))["claudeAiOauth"]
    assert used == {f"Bearer {login['accessToken']}"}


def test_codex_is_priced_in_its_service_tier(world):
    config = world.home / ".codex/config.toml"
    config.write_text(f'service_tier = "fast"\n{config.read_text()}')
    job = world.run(script(f"SAY: {world.root.name}"), agent="codex:gpt-5.5")
    [request] = requests_with(world.root.name)
    assert request["service_tier"] == "priority"
    assert job.cost_usd == pytest.approx(2.5 * price("gpt-5.5", Tokens(1000, 200, 50)))
