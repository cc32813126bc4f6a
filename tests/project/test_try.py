"""`doctor --try`."""

import json

import pytest

from tests.support.commands import trust


def tried(world):
    result = world.cli("doctor", "--try", "--json")
    findings = json.loads(result.stdout)["findings"]
    assert world.api.find_jobs(review="empty").jobs == []
    assert world.git("for-each-ref", "refs/sidebranch") == ""
    world.assert_nothing_left()
    return result.returncode, {each["name"]: each["message"] for each in findings}


def test_it_runs_the_commands_on_the_checkout_as_it_is(either_world):
    either_world.write({"uncommitted": ""})
    trust(either_world, 'setup = "touch dep"\n[checks]\nt = "ls dep uncommitted; touch junk"\n')
    status, findings = tried(either_world)
    assert status == 0 and findings["checks.t"] == "ls dep uncommitted; touch junk"
    assert not (either_world.repo / "dep").exists()
    assert "dep\nuncommitted\n" in either_world.read(findings["log"].partition(" is in ")[2])


def test_it_runs_nothing_that_is_not_trusted(world):
    world.write({".sidebranch.toml": 'setup = "touch ~/ran"\n'})
    status, findings = tried(world)
    assert status == 1 and "trust" in findings["try"] and not (world.home / "ran").exists()


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("cat .env", ".env. List that in .worktreeinclude"),
        ("touch ~/.tool", "`writable`"),
        ("no-such-tool", "`setup`"),
        ("false", "`checks.t`"),
    ],
)
def test_it_names_the_setting_that_would_fix_a_failure(request, confined_world, command, setting):
    if "~" in command:  # only there is the home closed
        request.getfixturevalue("landlock_world")
    confined_world.commit({".gitignore": ".env\n"})
    confined_world.write({".env": ""})
    trust(confined_world, f'[checks]\nt = "{command}"\n')
    status, findings = tried(confined_world)
    assert status == 1 and setting in findings["checks.t"]
