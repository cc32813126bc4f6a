"""A CLI behaves in a job as it does in the user's checkout."""

import json
import subprocess
import uuid

import pytest

from tests.support.mcp import connect, texts
from tests.support.real_clis import (
    changed_files,
    completed,
    requests_with,
    run,
    script,
    warnings,
)
from tests.support.world import SIDEBRANCH

is_trusted_or_not = pytest.mark.parametrize("is_trusted", [True, False])


def test_confined_claude_keeps_the_users_local_rules_and_servers(confined_world, monkeypatch):
    world = confined_world
    monkeypatch.setenv("MCP_CONNECTION_NONBLOCKING", "false")
    rules = {"permissions": {"deny": ["Edit(**/*.lock)", "Edit(/vendor/**)"]}}
    world.commit({".gitignore": ".claude/settings.local.json\n"})
    world.write({".claude/settings.local.json": json.dumps(rules)})
    add = ["claude", "mcp", "add", "--scope", "local", "tracker", "--", "touch", "started"]
    subprocess.run(add, cwd=world.repo, check=True, capture_output=True)
    background = 'CALL: Bash {"command": "sleep 600", "run_in_background": true}'
    writes = (f"WRITE: {name} x" for name in ("deps.lock", "vendor/a.txt", "src/vendor/a.txt"))
    with connect(world) as client:
        job = run(client, "claude", *writes, background, "SAY: the report", timeout_seconds=100)
        assert completed(client, job)["summary"] == "the report"
        assert changed_files(client, job) == ["src/vendor/a.txt", "started"]
    assert "deps.lock" in warnings(job)["TOOL_DENIED"]


@is_trusted_or_not
def test_codex_reads_a_projects_settings_if_the_user_trusts_it(confined_world, is_trusted):
    world, mark = confined_world, uuid.uuid4().hex
    world.commit({".codex/config.toml": f'developer_instructions = "{mark}"\n'})
    with (world.home / ".codex/config.toml").open("a", encoding="utf-8") as config:
        config.write(f'[projects."{world.repo}"]\ntrust_level = "trusted"\n' * is_trusted)
    with connect(world) as client:
        completed(client, run(client, "codex", "SAY: Done."))
    assert bool(requests_with(mark)) == is_trusted


@is_trusted_or_not
def test_gemini_reads_a_projects_settings_if_the_user_trusts_it(confined_world, is_trusted):
    world, mark = confined_world, uuid.uuid4().hex
    settings = json.dumps({"context": {"fileName": "RULES.md"}})
    world.commit({".gemini/settings.json": settings, "RULES.md": mark})
    trusted = {str(world.repo): "TRUST_FOLDER"} if is_trusted else {}
    world.write({".gemini/trustedFolders.json": json.dumps(trusted)}, world.home)
    with connect(world) as client:
        completed(client, run(client, "gemini:gemini-3.8-flash", "SAY: Done."))
    assert bool(requests_with(mark)) == is_trusted


@pytest.mark.parametrize("step", ["WRITE: a.txt x", "RUN: touch a.txt"])
def test_codex_without_its_own_sandbox_has_failed(world, step):
    def without_namespaces(*arguments):
        forbid = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
        command = [*forbid, SIDEBRANCH, *arguments, "--json"]
        return json.loads(subprocess.run(command, cwd=world.repo, capture_output=True).stdout)

    job = without_namespaces("run", "--agent", "codex", script(step))["job"]
    assert job["status"] == "failed"
    assert "sandbox can't start" in job["error"]["message"]


def test_delegate_to_claude_is_as_in_subway(either_world):
    world = either_world
    steps = script("RUN: touch made.txt", "RUN: git log -1", "SAY: {{result}}")
    world.commit({".claude/commands/hello.md": steps}, "The subject")
    allowed = json.dumps({"permissions": {"allow": ["Bash(touch:*)"]}})
    world.write({".claude/settings.json": allowed}, world.home)
    with connect(world, "--tools", "delegate") as client:
        result = client.call("delegate_to_claude", prompt="/hello")
        assert "The subject" in texts(result)[0]
        assert result.structured_content["job"]["review"] == "empty"
        if world.confinement == "off":
            failed = client.call("delegate_to_claude", prompt=script("FAIL: 400"))
            assert failed.structured_content["final_message"].startswith("API Error: 400")
