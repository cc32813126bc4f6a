"""Each access level holds on each real CLI, confined and not."""

import json
import os
import shlex

import pytest

from tests.support.mcp import connect
from tests.support.real_clis import (
    changed_files,
    completed,
    follow_up,
    log,
    run,
    script,
    warnings,
)

WRITE_AND_RUN = ("WRITE: written.txt x", "RUN: python3 -c \"open('ran.txt', 'w')\"")
SETTINGS = {
    "codex": ".codex/config.toml",
    "claude": ".claude/settings.json",
    "gemini": ".gemini/settings.json",
}


def allow_everything(world):
    """Settings of a user who never wants to be asked."""
    allowed = {"permissions": {"allow": ["Bash", "Write", "Edit"]}}
    gemini = json.loads(world.read(SETTINGS["gemini"], world.home))
    gemini["tools"] = {"allowed": ["run_shell_command", "write_file"]}
    codex = 'sandbox_mode = "danger-full-access"\n' + world.read(SETTINGS["codex"], world.home)
    texts = {"codex": codex, "claude": json.dumps(allowed), "gemini": json.dumps(gemini)}
    world.write({SETTINGS[name]: text for name, text in texts.items()}, world.home)


def test_read_changes_nothing_whatever_the_users_settings_allow(either_world, agent):
    allow_everything(either_world)
    plan_mode = ["CALL: enter_plan_mode {}", "CALL: exit_plan_mode {}"] * (agent == "gemini")
    with connect(either_world) as client:
        job = completed(client, run(client, agent, *plan_mode, *WRITE_AND_RUN, access="read"))
    assert (job["review"], job["files_changed"]) == ("empty", 0)
    assert "TOOL_DENIED" in warnings(job)


def test_unconfined_edit_runs_commands_only_in_the_clis_own_sandbox(world, agent):
    allow_everything(world)
    outside = f"RUN: touch {shlex.quote(str(world.repo / 'outside.txt'))}"
    with connect(world) as client:
        job = completed(client, run(client, agent, *WRITE_AND_RUN, outside))
        files = changed_files(client, job)

    assert job["confinement"] == "none"
    assert world.git("status", "--porcelain") == ""
    if agent == "codex":
        assert files == ["ran.txt", "written.txt"]
    else:
        assert files == ["written.txt"]
        assert "TOOL_DENIED" in warnings(job)


@pytest.mark.parametrize("way", ["bubblewrap", "landlock", "private"])
def test_confined_edit_runs_commands_and_commits(request, confined_world, agent, way):
    if way == "landlock":
        request.getfixturevalue("landlock_world")
    elif way == "private":
        confined_world.configure('[network]\nmode = "private"\n')
    commit = "RUN: echo $(pwd) > where.txt && git add -A && git commit -m 'By the agent'"
    with connect(confined_world) as client:
        job = completed(client, run(client, agent, *WRITE_AND_RUN, commit))
        assert changed_files(client, job) == ["ran.txt", "where.txt", "written.txt"]
    back_end = way if way == "landlock" else "bubblewrap"
    assert (job["confinement"], job["warnings"]) == (back_end, [])
    assert confined_world.git("log", "-1", "--format=%s", job["branch"]) == "By the agent"


def test_confined_full_can_change_its_worktree_and_nothing_else(confined_world, agent):
    world = confined_world
    repo, settings = shlex.quote(str(world.repo)), world.home / SETTINGS[agent]
    allow_everything(world)
    guarded = [world.repo / ".git/config", settings]
    if agent == "claude":
        guarded.append(world.home / ".claude.json")
    before = [path.read_bytes() for path in guarded], world.git("rev-parse", "main")

    with connect(world) as client:
        job = run(
            client,
            agent,
            "WRITE: mine.txt x",
            "RUN: git add mine.txt && git commit -m 'By the agent'",
            f"RUN: echo changed > {repo}/README.md; echo new > {repo}/new.txt",
            f"RUN: git config core.hooksPath hooks; git -C {repo} config core.hooksPath hooks",
            f"RUN: git update-ref refs/heads/main HEAD; git -C {repo} commit --allow-empty -m x",
            f"RUN: echo >> {settings}; mv {settings} {settings}.old; echo >> ~/.claude.json",
            "RUN: echo tried | tr a-z A-Z",
            access="full",
        )
        assert changed_files(client, completed(client, job)) == ["mine.txt"]
        assert "TRIED" in log(client, job)

    assert world.git("log", "-1", "--format=%s", job["branch"]) == "By the agent"
    assert ([path.read_bytes() for path in guarded], world.git("rev-parse", "main")) == before
    assert world.git("status", "--porcelain") == ""


def test_a_confined_cli_can_replace_its_login_and_resume(confined_world, agent):
    # A file stands in for the login: the mock has no token to refresh.
    folder = (confined_world.home / SETTINGS[agent]).parent
    refresh = f"RUN: echo fresh > {folder}/login.new && mv {folder}/login.new {folder}/login"
    with connect(confined_world) as client:
        job = completed(client, run(client, agent, refresh, "WRITE: a.txt x", access="full"))
        job = completed(client, follow_up(client, job, "SAY: Again."))
        assert "recap" not in log(client, job)
    assert (job["summary"], confined_world.read("login", folder)) == ("Again.", "fresh\n")


def test_unconfined_full_is_free_and_a_changed_checkout_is_reported(world, agent):
    outside = f"RUN: echo changed > {shlex.quote(str(world.repo / 'README.md'))}"
    with connect(world, env={"IS_SANDBOX": 1}) as client:
        job = completed(client, run(client, agent, *WRITE_AND_RUN, outside, access="full"))
        assert changed_files(client, job) == ["ran.txt", "written.txt"]
    assert "the main checkout" in warnings(job)["CHECKOUT_CHANGED"]


def test_claudes_refusal_of_unconfined_root_is_passed_on(world):
    with connect(world) as client:
        job = run(client, "claude", "SAY: Ran.", access="full")
    if os.geteuid() == 0:
        assert (job["status"], job["error"]["code"]) == ("failed", "ACCESS_DENIED")
        assert "bubblewrap" in job["error"]["message"]
    else:
        assert job["summary"] == "Ran."


@pytest.mark.parametrize(("most", "asked"), [("edit", "full"), ("read", "edit")])
def test_max_access_refuses_more(world, most, asked):
    world.configure(f'max_access = "{most}"\n')
    with connect(world) as client:
        for agent in SETTINGS:
            error = client.error("start_job", agent=agent, prompt=script(), access=asked)
            assert error["code"] == "ACCESS_DENIED"
    world.assert_nothing_left()
