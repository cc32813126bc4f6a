"""A confined job can write to its home, and the user's stays as it is."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import Counter, follow_up, trust
from tests.support.jobless import files_under
from tests.support.tools import require
from tests.support.world import SIDEBRANCH, messages, wait_until


@pytest.fixture
def world(world):
    require("bwrap")
    world.confinement = "required"
    world.configure()
    return world


def output(world, script, **arguments):
    job = world.run(f"set -e\n{script}", **arguments)
    assert job.status == "completed", job.error
    return job.summary


@pytest.mark.quick
def test_a_job_finds_the_users_files_and_keeps_its_own_to_itself(world):
    world.write({".cache/browser/run": "installed\n", ".ssh/id": "made up"}, world.home)
    before = files_under(world.home)
    download = "mkdir -p ~/.new/jars; echo jar > ~/.new/jars/a; echo page > ~/.cache/browser/b"
    job = world.run(f"{download}; touch a; cat ${{XDG_CACHE_HOME:-~/.cache}}/browser/run")
    assert job.summary == "installed"
    assert follow_up(world, job, "cat ~/.new/jars/a ~/.cache/*/b; ls ~/.ssh").summary == "jar\npage"
    assert output(world, "test -e ~/.new -o -e ~/.cache/browser/b || echo apart") == "apart"
    assert files_under(world.home) == before


def test_the_users_newer_file_wins_and_a_job_sees_the_home_as_it_is(world):
    jar = ".m2/repository/org/example/lib/1.0/lib.jar"
    world.write({".toolrc": "old\n"}, world.home)
    first = world.start_held(
        f"cat ~/.toolrc; mkdir -p ~/{os.path.dirname(jar)}; echo job > ~/{jar}; touch a"
    )
    world.write({"new": "new\n", jar: "user\n"}, world.home)
    (world.home / "new").replace(world.home / ".toolrc")
    look = f"cat ~/.toolrc ~/{jar}"
    assert output(world, look) == "new\nuser"
    assert follow_up(world, world.release(first), look).summary == "new\nuser"


def test_what_a_job_plants_is_its_own_even_while_it_runs(world, monkeypatch):
    files = {
        ".profile": ". ~/.shell/aliases\n",
        ".shell/aliases": "echo profile\n",
        ".dotfiles/zshrc": "",
        "node/lib/tool.js": "",
        "node/bin/tool": "",
        ".local/share/cli/v1": "",
    }
    world.write(files, world.home)
    world.git("config", "--global", "include.path", "~/.gitconfig.local")
    (world.home / ".zshrc").symlink_to(".dotfiles/zshrc")
    (world.home / "links").mkdir()
    (world.home / "links/cli").symlink_to("../.local/share/cli/v1")
    for folder in ("node/bin", "missing/bin", "links"):
        monkeypatch.setenv("PATH", str(world.home / folder), prepend=os.pathsep)
    planted = [
        *files,
        *(".bashrc", ".bash_profile", ".zshenv", ".zshrc", ".gitconfig.local", "links/cli"),
        *(".config/git/attributes", ".local/bin/git", "bin/git", "missing/bin/git"),
    ]
    plant = "".join(f"echo '# planted' >> ~/{name}\n" for name in planted)
    count = f"cd; cat {' '.join(planted)} 2>/dev/null | grep -c planted || true"
    before = files_under(world.home)

    folders = "mkdir -p ~/.config/git ~/.local/bin ~/bin ~/missing/bin"
    job = world.start_held(
        f"set -e\n{folders}\n{plant}rm ~/.zshrc; echo planted > ~/.zshrc; touch made"
    )
    assert output(world, f"{count}; bash -lc true") == "0\nprofile"
    assert world.release(job).status == "completed"
    assert output(world, count) == "0"
    assert follow_up(world, job, "cat ~/.local/bin/git ~/.bashrc").summary == "# planted\n# planted"
    assert files_under(world.home) == before


def test_the_users_settings_count_again_for_the_next_job(world):
    world.write({".npmrc": "a\n", ".m2/settings.xml": "b\n", ".config/x/y/z": "c\n"}, world.home)
    trust(world, 'setup = "grep -q setup ~/.npmrc || echo setup >> ~/.npmrc"\n')
    spoil = "rm -r ~/.m2; mkdir ~/.m2 ~/.late; echo | tee ~/.m2/jar ~/.curlrc > ~/.config/x/y/z"
    assert output(world, f"{spoil}; cat ~/.npmrc") == "a\nsetup"
    world.write({".npmrc": "new\n", ".late/file": "d\n"}, world.home)
    script = "cd; test ! -e .curlrc; cat .npmrc .m2/settings.xml .config/x/y/z .late/file"
    assert output(world, script).split() == ["new", "setup", "b", "c", "d"]


def test_what_setup_leaves_ahead_is_there_for_the_job_and_its_merge(world):
    world.write({".npmrc": "mine\n"}, world.home)
    setups = Counter(world, "setups")
    folders = world.share_folder() / "folders"
    setup = (
        f"{setups.command}; mkdir -p ~/.browsers ~/.local/bin; echo shared > ~/.browsers/a;"
        "echo own > ~/.local/bin/tool; grep -q setup ~/.npmrc || echo setup >> ~/.npmrc;"
        "ln -sfn .browsers ~/.link; echo $TMPDIR >> $TMPDIR/a; cat $TMPDIR/a >> " + str(folders)
    )
    look = "cat ~/.link/a ~/.local/bin/tool ~/.npmrc"
    checks = f'[checks]\nt = "{look} && grep setup ~/.npmrc"'
    trust(world, f'setup = "{setup}"\nsetup_inputs = ["lock"]\n{checks}')
    output(world, "echo spoiled > ~/.npmrc")
    wait_until(lambda: not world.processes(), "the spares to be made")

    job = world.run(f"set -e; mv $TMPDIR/a .; {look}")
    assert "[Setup, done ahead" in world.api.get_job_log(job.id).text
    assert (job.summary.split(), job.checks_passed) == (["shared", "own", "mine", "setup"], True)
    for number in range(2):  # the second finds the checkout as the first has left it
        wait_until(lambda: not world.processes(), "the spares to be made")
        world.commit({f"later{number}": ""})
        count = setups.count
        merged = world.api.merge_job(job.id)
        assert merged.commit and setups.count == count
        world.api.undo_operation(merged.operation_id)
    world.api.prune_jobs()
    assert not any(map(os.path.exists, folders.read_text().split()))


def test_with_the_state_the_worktrees_and_the_checkout_in_the_home(world, monkeypatch):
    monkeypatch.delenv("SIDEBRANCH_HOME")
    world.repo = world.make_repo(world.home / "a,b:c/app")
    job = world.run(
        "set -e; mkdir -p ~/.local/state/tool; echo 1 > ~/.local/state/tool/log;"
        f"test ! -e ~/.local/state/sidebranch/sidebranch.db; ! touch '{world.repo}/x' 2>&-;"
        "echo 1 > a; git add a; git commit -qm Mine"
    )
    assert (job.status, job.files_changed, job.warnings) == ("completed", 1, [])
    assert not (world.home / ".local/state/tool").exists()
    assert world.git("status", "--porcelain") == ""


def test_with_a_mount_below_the_home(world):
    world.write({".cache/old": "old\n", ".cache/disk/hidden": "", ".top": "top\n"}, world.home)
    world.write({"plain": "made up", ".cache/token": "made up"}, world.home)
    trust(world, 'setup = "cd; mkdir -p .npm/_cacache; echo 0 >> .npm/_cacache/$SIDEBRANCH_JOB_ID"')
    script = "cd; echo 1 > .cache/disk/a; mkdir .new; echo 2 > .new/b;"
    script += "cat plain .cache/token; cat .top .cache/old"
    run = f'"{SIDEBRANCH}" run --agent shell'
    result = subprocess.run(
        [
            *(require("bwrap"), "--dev-bind", "/", "/", "--tmpfs", world.home / ".cache/disk"),
            *("sh", "-ec", f"{run} true; {run} '{script} .npm/*/* .cache/disk/a .new/b' --json"),
        ],
        cwd=world.repo,
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result
    assert r'"top\nold\n0\n0\n1\n2"' in result.stdout
    assert not (world.home / ".new").exists()


def test_without_a_layer_the_known_caches_move_and_the_rest_is_explained(landlock_world):
    world = landlock_world
    files = {
        ".cargo/config.toml": "# mine\n",
        ".cache/ms-playwright/b": "found\n",
        ".cache/x/y": "",
    }
    world.write(files, world.home)
    before = files_under(world.home)
    job = world.run(
        "set -e; mkdir -p $CARGO_HOME/git/db $npm_config_cache/a $UV_CACHE_DIR/a;"
        "cat $CARGO_HOME/config.toml $XDG_CACHE_HOME/ms-playwright/b;"
        "cat $XDG_CACHE_HOME/x/y || mkdir -p ~/.m2/repository"
    )
    assert (job.status, job.summary, job.confinement) == ("failed", "# mine\nfound", "landlock")
    for folder in (".m2", ".cache/x"):
        assert f"add {world.home / folder} to `writable`" in job.error.message
        assert f"add {world.home / folder} to `writable`" in messages(job.warnings)["PATH_BLOCKED"]
    assert files_under(world.home) == before

    world.configure('writable = ["~/.m2", "~/.cache/x"]')
    assert output(world, "cat $XDG_CACHE_HOME/x/y; mkdir -p ~/.m2/repository; echo ok") == "ok"


def test_a_cache_that_the_user_keeps_outside_the_home_moves_too(world, monkeypatch):
    monkeypatch.setenv("GOMODCACHE", sys.base_prefix)
    assert output(world, "mkdir -p $GOMODCACHE/a; echo ${GOCACHE-usual}") == "usual"
