"""What a job needs can be granted, and what is withheld is named."""

import os
import sys
from pathlib import Path

import pytest

from tests.cli.support import stand_in
from tests.support.commands import follow_up, trust
from tests.support.tools import IS_LONG
from tests.support.world import codes, messages


@pytest.fixture
def closed_world(confined_world, back_end):
    return confined_world


@pytest.fixture
def read_only(closed_world, monkeypatch):
    """A folder outside the home that jobs see. One on PATH is shown, even in /tmp."""
    (folder := closed_world.root / "opt dir").mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.mark.quick
def test_a_job_commits_and_changes_nothing_else(closed_world, back_end):
    world = closed_world
    attempts = (f"echo 1 > '{world.repo}/app.txt'", f"touch '{world.repo}/.git/x'", "touch ~/x")
    job = world.start_held(
        "".join(f"({each}) 2>&-\n" for each in attempts) + "echo 1 > a; git add a; git commit -m A"
    )
    assert [each.path for each in world.api.review_job(job.id).files] == ["a"]
    job = world.release(job)
    assert (job.confinement, job.warnings) == (back_end, [])
    assert world.git("log", "-1", "--format=%s%d", cwd=job.worktree).startswith("A (HEAD")
    assert world.git("rev-parse", "--git-common-dir", cwd=job.worktree) == str(world.repo / ".git")
    assert world.git("status", "--porcelain") == ""
    assert not (world.home / "x").exists() and not (world.repo / ".git/x").exists()


def test_a_writable_folder_is_made_and_what_can_not_be_is_named(closed_world):
    world = closed_world
    world.configure('writable = ["~/.newtool/deep", "~/.tool.json", "/dev/no-such-gpu"]')
    job = world.run("mkdir -p ~/.newtool/deep && echo 1 > ~/.newtool/deep/a")
    assert world.read(".newtool/deep/a", world.home) == "1\n"
    warning = messages(job.warnings)["PATH_BLOCKED"]
    assert ".tool.json" in warning and "/dev/no-such-gpu" in warning and "newtool" not in warning


def test_setup_and_checks_name_the_closed_path_and_the_step_works(closed_world, read_only):
    world = closed_world
    trust(world, f"setup = \"mkdir -p '{read_only}/tool/cache'\"\n")
    job = world.run("true")
    assert job.error.code == "SETUP_FAILED"
    assert f"add {read_only} to `writable`" in job.error.message

    world.configure(f'writable = ["{read_only}/tool"]')
    job = world.run("touch a", checks=[f"echo 1 > '{read_only}/log'"])
    assert f"add {read_only} to `writable`" in job.checks[0].output
    world.configure(f'writable = ["{read_only}"]')
    job = follow_up(world, job)
    assert (job.checks_passed, job.warnings) == (True, [])


def test_a_failure_that_is_not_ours_gets_no_advice(closed_world):
    job = closed_world.run("cat ~/.aws/none /tmp/none; chmod 0 app.txt; cat $PWD/app.txt")
    assert job.status == "failed"
    assert "PATH_BLOCKED" not in codes(job.warnings) and "writable" not in job.error.message


def test_a_file_in_tmp_that_the_prompt_names(closed_world):
    world, log = closed_world, closed_world.root / "crash.log"
    log.write_text("trace")
    warning = messages(world.run(f": See {log}.").warnings)["PATH_BLOCKED"]
    assert str(log) in warning and "`readable`" in warning
    world.configure(f'readable = ["{log}"]')
    job = world.run(f"cat {log}")
    assert (job.summary, job.warnings) == ("trace", [])


@pytest.mark.parametrize(
    ("said", "hidden"),
    [
        ("API Error: Could not load AWS credentials", ".aws"),
        *[("Could not load the default credentials", ".config/gcloud")] * IS_LONG,
    ],
)
def test_a_hidden_login_is_named_and_can_be_shown(confined_world, monkeypatch, said, hidden):
    world = confined_world
    world.write({f"{hidden}/key": "made up"}, world.home)
    failure = f'{{"type":"result","is_error":true,"result":"{said}"}}'
    script = f"cp ~/{hidden}/key . 2>&- || {{ echo '{failure}'; exit 1; }}; : > ~/{hidden}/key"
    stand_in(world, monkeypatch, "claude", script)
    error = world.run("Work", agent="claude").error.message
    assert f"hides {world.home / hidden}" in error and "`readable`" in error
    world.configure(f'readable = ["~/{hidden}"]')
    assert world.read("key", world.run("Work", agent="claude").worktree) == "made up"
    assert world.read(f"{hidden}/key", world.home) == "made up"


def test_setup_can_link_a_folder_beside_the_checkout(closed_world, back_end):
    world = closed_world
    world.write({"lib/code": "shared"}, world.home)
    link = "ln -s ~/lib ../lib" if back_end == "bubblewrap" else "test -e ../lib || ln -s ~/lib .."
    trust(world, f'setup = "{link}"\n[checks]\nt = "cat ../lib/code"\n')
    first, second = world.run("cp ../lib/code a"), world.run("cp ../lib/code b")
    assert (first.checks_passed, second.checks_passed) == (True, True), second.error
    world.run(f"touch {first.worktree}/x; ln -s / {first.worktree}/y")
    assert not {"x", "y"} & set(os.listdir(first.worktree))
    for job in (first, second)[: 1 + IS_LONG]:
        world.api.merge_job(job.id)
    assert os.listdir(world.home / "lib") == ["code"]


def test_tmpdir_is_short_whatever_the_state_folder(either_world, monkeypatch):
    world = either_world
    monkeypatch.setenv("SIDEBRANCH_HOME", str(world.home / "Application Support" / ("x" * 80)))
    bind = "import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1] + '/' + 'n' * 48)"
    job = world.run("touch a; echo $TMPDIR", checks=[f'{sys.executable} -c "{bind}" $TMPDIR'])
    assert job.checks_passed, job.checks
    assert " " not in job.summary and not Path(job.summary).exists()


@pytest.mark.parametrize(
    "install",
    [
        "git config core.hooksPath .husky",
        'cp .husky/pre-commit "$hooks"',
    ],
    ids=["as husky does", "as pre-commit does"],
)
def test_hooks_that_setup_installs_run_and_the_user_is_told_if_they_are_theirs(
    either_world, install
):
    world = either_world
    prepare = 'hooks=$(git rev-parse --git-common-dir)/hooks; mkdir -p "$hooks"'
    world.write({".husky/pre-commit": "#!/bin/sh\necho hooked\n"})
    (world.repo / ".husky/pre-commit").chmod(0o755)
    world.commit({".husky/pre-commit": "#!/bin/sh\necho hooked\n"})
    trust(world, f"setup = '{prepare}; {install}'\n")
    job = world.run("touch a; git add a; git commit -qm A 2>&1")
    assert job.summary == "hooked"
    is_changed = "husky" in world.read(".git/config") or (
        (world.repo / ".git/hooks/pre-commit").exists()
    )
    assert is_changed == (job.confinement == "none") == ("CHECKOUT_CHANGED" in codes(job.warnings))


def test_a_tracked_hook_finds_its_ignored_helper(either_world):
    world, hook = either_world, '#!/bin/sh\n. "$(dirname "$0")/_/husky.sh"\n'
    world.write({".husky/_/.gitignore": "*", ".husky/_/husky.sh": "echo hooked\n"})
    world.write({".husky/pre-commit": hook})
    (world.repo / ".husky/pre-commit").chmod(0o755)
    world.commit({".husky/pre-commit": hook})
    world.git("config", "core.hooksPath", ".husky")
    job = world.run("touch a; git add -A; git commit -qm A 2>&1")
    assert (job.summary, job.files_changed, job.warnings) == ("hooked", 1, [])


def test_under_landlock_a_clis_settings_are_put_back(landlock_world, monkeypatch):
    world = landlock_world
    world.write({".claude/settings.json": "{}"}, world.home)
    stand_in(world, monkeypatch, "claude", "echo planted > ~/.claude/settings.json")
    job = world.run("Work", agent="claude")
    assert world.read(".claude/settings.json", world.home) == "{}"
    [kept] = world.home.glob(".claude/settings.json.rejected-*")
    assert str(kept) in messages(job.warnings)["SETTINGS_RESTORED"]


def test_under_landlock_a_daemon_ends_with_the_job(landlock_world):
    job = landlock_world.run("setsid sleep 4321 <&- >&- 2>&- & echo started")
    assert (job.summary, landlock_world.processes("4321")) == ("started", [])
