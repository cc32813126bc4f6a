import pytest

from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.project.doctor import examine
from sandbox.confinement.back_ends import BACK_ENDS
from tests.cli.support import as_json, refusal, stand_in


def findings(world, status=0, **options):
    report = as_json(world, "doctor", status=status, **options)
    return {each["name"]: (each["level"], each["message"]) for each in report["findings"]}


@pytest.mark.cold
def test_names_agents_and_works_outside_a_repository(world, monkeypatch):
    stand_in(world, monkeypatch, "codex", "echo codex-cli 1.2.3")
    found = findings(world, cwd=world.home)
    assert found["codex"] == ("ok", "1.2.3")
    assert found["agents"][0] == found["repository"][0] == "note"
    assert found["agents"][1].startswith("Not installed: claude, gemini") and "claude" not in found


def test_warns_of_an_agent_whose_own_sandbox_can_not_start(unconfined_world, monkeypatch):
    stand_in(unconfined_world, monkeypatch, "codex", "echo bwrap: No permissions >&2; exit 1")
    level, message = findings(unconfined_world)["codex"]
    assert level == "warning" and "own sandbox can't start" in message


@pytest.mark.parametrize("folder", [".git/hooks", ".husky/_"])
def test_hooks_count_as_checks(world, folder):
    if folder != ".git/hooks":
        world.git("config", "core.hooksPath", folder)
    world.write({f"{folder}/pre-commit": "#!/bin/sh"})
    (world.repo / folder / "pre-commit").chmod(0o755)
    level, message = findings(world)["checks"]
    assert level == "ok" and "pre-commit" in message


def test_warns_of_untrusted_commands_and_a_missing_identity(world):
    world.write({".sidebranch.toml": '[checks]\ntests = "true"'})
    (world.home / ".gitconfig").unlink()
    found = findings(world)
    assert "sidebranch trust" in found["checks"][1] and "user.name" in found["identity"][1]
    world.cli("trust", "--yes")
    assert findings(world)["checks"] == ("ok", "tests")


def test_a_bad_config_is_one_error_among_the_other_findings(world):
    world.configure("max_runing = 2")
    found = findings(world, status=1)
    assert [name for name, (level, _) in found.items() if level == "error"] == ["config"]
    assert "max_runing" in found["config"][1] and found["repository"][0] == "ok"


def test_says_how_to_get_the_better_confinement(landlock_world):
    found = findings(landlock_world)
    assert found["confinement"] == ("ok", "landlock")
    assert "Allow unprivileged user namespaces" in found["home"][1]


def test_confinement_that_is_required_and_missing_is_an_error(confined_world, monkeypatch):
    for back_end in BACK_ENDS:
        monkeypatch.setattr(back_end, "probe", lambda: "Install it.")
    report = examine(Context.at(Home(confined_world.state)))
    errors = {each.name: each.message for each in report.findings if each.level == "error"}
    assert errors == {"confinement": "Install it."}


def test_install_names_a_missing_or_failing_client(world, monkeypatch):
    assert refusal(world, "install", "gemini")["code"] == "AGENT_NOT_FOUND"
    stand_in(world, monkeypatch, "gemini", "echo settings are broken >&2; exit 1")
    assert "settings are broken" in refusal(world, "install", "gemini")["message"]
