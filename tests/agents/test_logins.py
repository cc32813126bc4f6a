"""Each CLI's login is really writable or hidden, and its instructions reach it."""

import json

import pytest

from orchestrator.agents import BUILT_IN, find_agent
from orchestrator.agents.logins import is_refresh_due
from orchestrator.jobs.settings import CustomAgent
from sandbox.system.locks import locked
from tests.support.stand_in import install_claude
from tests.support.world import messages, wait_until

LOGIN = json.dumps({"claudeAiOauth": {"expiresAt": 1000}})
LOGINS = (
    *(".codex/auth.json", ".claude/.credentials.json", ".gemini/oauth_creds.json"),
    *(".local/share/opencode/auth.json", ".kimi-code/credentials/kimi-code.json"),
    ".other-codex/auth.json",
)


def test_a_login_is_hidden_unless_it_can_really_be_written(confined_world, back_end, monkeypatch):
    world = confined_world
    world.write(dict.fromkeys(LOGINS, "made up\n"), world.home)
    monkeypatch.setenv("CODEX_HOME", str(world.home / ".other-codex"))
    world.configure('readable = ["~/.codex", "~/.other-codex"]\nwritable = ["~/.gemini"]\n')
    job = world.run(f"cd; echo new > {LOGINS[2]}; grep -l . {' '.join(LOGINS)} || true")
    assert (job.summary, world.read(LOGINS[2], world.home)) == (LOGINS[2], "new\n")


@pytest.mark.parametrize(
    ("files", "is_open"),
    [
        ({"accounts/work": LOGIN, "accounts/own": LOGIN, "accounts/work.lock": ""}, True),
        ({".claude/.credentials.json": LOGIN, ".claude/history": "old"}, True),
        ({".dotfiles/login": LOGIN, ".dotfiles/bashrc": ""}, False),
        ({".ssh/config": "Host a"}, False),
    ],
)
def test_a_link_opens_only_a_folder_of_logins(
    confined_world, back_end, monkeypatch, files, is_open
):
    world, target = confined_world, confined_world.home / next(iter(files))
    install_claude(world, monkeypatch)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(world.home / ".work"))
    world.write(files | {".work/settings.json": "{}"}, world.home)
    (world.home / ".work/.credentials.json").symlink_to(target)
    refresh = f"grep -q . {target} && said=read; echo new > {target}.new; mv {target}.new {target}"
    job = world.run(f"$ {refresh}; reply 0 ${{said-hidden}}", agent="claude")
    assert (job.summary == "read", target.read_text() == "new\n") == (is_open, is_open)
    assert is_open or "a folder of its own" in messages(job.warnings)["PATH_BLOCKED"]


@pytest.mark.parametrize(
    ("name", "entry", "cli"),
    [
        ("mine", {"command": ["/opt/bin/claude", "-p"]}, "claude"),
        ("mine", {"acp": ["codex-acp"]}, "codex"),
        ("gemini", {"command": ["wrapper"]}, "gemini"),
        ("aider", {"command": ["aider", "--model", "claude"]}, None),
        ("mine", {"command": ["run-in-shell"]}, None),
    ],
)
def test_an_entry_has_the_login_of_the_cli_that_it_runs(name, entry, cli):
    assert find_agent(name, {name: CustomAgent(**entry)}).cli is BUILT_IN.get(cli)


@pytest.mark.parametrize("token", ["", "opaque", "a.b.c", "a.\u00e9.c", "a.W10.c"])
def test_a_token_with_no_readable_expiry_makes_no_job_wait(tmp_path, token):
    (tmp_path / "auth.json").write_text(json.dumps({"tokens": {"access_token": token}}))
    assert not is_refresh_due(BUILT_IN["codex"], {"CODEX_HOME": str(tmp_path)})


def test_a_job_that_waits_for_a_refresh_can_be_killed(world, monkeypatch):
    install_claude(world, monkeypatch)
    world.write({".claude/.credentials.json": LOGIN}, world.home)
    (world.state / "locks").mkdir(parents=True, exist_ok=True)
    with locked(world.state / "locks/login-claude"):
        job = world.start("$ touch ran; reply 0 Done", agent="claude")
        wait_until((world.state / "data" / job.id / "tmp/prompt.txt").exists, "its turn")
        world.api.kill_job(job.id)
        job = world.wait(job.id)
    assert (job.status, job.files_changed) == ("killed", 0)


@pytest.mark.parametrize(
    ("answers", "seen"),
    [({"rejected": ["y" * 20]}, "none"), ({"rejected": ["other"]}, "x" + "y" * 20)],
)
def test_only_a_declined_key_is_kept_from_claude(world, monkeypatch, answers, seen):
    install_claude(world, monkeypatch)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "x" + "y" * 20)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(world.home / ".work"))
    world.write({".work/.claude.json": json.dumps({"customApiKeyResponses": answers})}, world.home)
    assert world.run("$ reply 0 ${ANTHROPIC_API_KEY-none}", agent="claude").summary == seen


def test_the_agent_gets_its_instructions_from_above_the_checkout(world, monkeypatch):
    install_claude(world, monkeypatch)
    world.commit({".gitignore": "CLAUDE.local.md\n", "CLAUDE.md": "rule-tracked"})
    world.write({"CLAUDE.local.md": "rule-personal"})
    above = {"CLAUDE.md": "rule-above", ".claude/CLAUDE.md": "rule-dot", "GEMINI.md": "rule-other"}
    world.write(above, world.root)
    job = world.run(
        """$ reply 0 "$(echo $(echo "$prompt" | grep -o '^> rule.*'))\"""", agent="claude"
    )
    assert job.summary == "> rule-above > rule-dot > rule-personal"


@pytest.mark.parametrize("setting", ["readable", "writable"])
def test_an_unknown_clis_login_needs_its_folder_in_writable(confined_world, setting):
    world = confined_world
    world.write({".own/auth.json": '{"refreshToken": "made up"}'}, world.home)
    command = ["sh", "-c", "grep -q made ~/.own/auth.json && echo shown || echo hidden"]
    world.configure(f'{setting} = ["~/.own"]\n[agents.own]\ncommand = {command}\n')
    job = world.run("Go", agent="own")
    is_explained = "to `writable`" in messages(job.warnings).get("PATH_BLOCKED", "")
    expected = ("shown", False) if setting == "writable" else ("hidden", True)
    assert (job.summary, is_explained) == expected
