"""No result depends on anything that an agent wrote outside the commit."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import Counter, follow_up, trust
from tests.support.tools import require
from tests.support.world import codes, refused, wait_until

IN_WORKTREE = {
    "an ignored source file": ("mkdir -p web/lib; touch web/lib/api.sh", "test -e web/lib/api.sh"),
    "a cache": ("mkdir .cache; touch .cache/fixture", "test -e .cache/fixture"),
    "a dependency": ("touch node_modules/extra", "test -e node_modules/extra"),
    "a deleted dependency": ("rm node_modules/x", "test ! -e node_modules/x"),
    "an empty folder": ("mkdir empty", "test -d empty"),
    "an included file": ("echo KEY >> .env", "grep KEY .env"),
    "line ends": ("printf 'a\\r\\n' > crlf.txt", "test $(wc -c < crlf.txt) = 3"),
    "a mode": ("touch key; chmod 400 key", "test $(stat -c %a key) = 400"),
    "$TMPDIR": ("touch $TMPDIR/x", "test -e $TMPDIR/x"),
}
OUTSIDE = {
    "site-packages": (
        "mkdir -p ~/.local/lib/py; touch ~/.local/lib/py/m",
        "test -e ~/.local/lib/py/m",
    ),
    "Maven": ("mkdir -p ~/.m2/repository; touch ~/.m2/repository/j", "test -e ~/.m2/repository/j"),
    "uv's cache": (
        "c=${UV_CACHE_DIR:-~/.cache/uv}; mkdir -p $c; touch $c/x",
        "test -e ${UV_CACHE_DIR:-~/.cache/uv}/x",
    ),
    "git's config": ("git config my.key 1", "git config my.key"),
    "a link to its worktree": (
        'touch node_modules/y; ln -s "$PWD/node_modules/y" link',
        "cat link",
    ),
}


def assert_each_fails(world, cases):
    world.commit({".gitignore": "lib/\n.cache\nnode_modules\n.env\n", ".worktreeinclude": ".env\n"})
    world.commit({".gitattributes": "* text=auto\n"})
    world.write({".env": ""})
    trust(world, 'setup = "mkdir node_modules; touch node_modules/x"\n')
    checks = [check for _, check in cases.values()]
    script = "; ".join(
        f"({write}) 2>&1; ({check}) >&2 && echo {n}"
        for n, (write, check) in enumerate(cases.values())
    )
    job = world.run(f"touch a; {script}", checks=checks)
    assert [each.name for each in job.checks if each.passed] == []
    assert len(job.checks) == len(cases)
    return job, checks


@pytest.mark.quick
def test_nothing_in_the_jobs_worktree_helps(either_world):
    job, _ = assert_each_fails(either_world, IN_WORKTREE)
    assert job.summary.split() == [str(number) for number in range(len(IN_WORKTREE))]


def test_nothing_in_the_home_or_the_caches_helps_this_job_or_a_later_one(confined_world, back_end):
    world = confined_world
    job, checks = assert_each_fails(world, OUTSIDE)
    world.api.discard_job(job.id)
    assert not any(each.passed for each in world.run("touch b", checks=checks).checks)


def test_what_an_earlier_run_left_is_gone(either_world):
    world = either_world
    setups = Counter(world, "setups")
    world.commit({".gitignore": "build\nnode_modules\n"})
    places = (
        "build node_modules/new ${XDG_CACHE_HOME:-~/.cache}/left"
        if world.confinement != "off"
        else "build"
    )
    check = f"for each in {places}; do test ! -e $each && mkdir -p $each || exit 1; done"
    world.configure(f'writable = ["{world.share_folder()}"]')
    trust(world, f"setup = \"mkdir node_modules; {setups.command}\"\nchecks.t = '{check}'")
    job = world.run("touch a")
    wait_until(lambda: not world.processes())
    before = setups.count
    assert job.checks_passed and world.api.check_job(job.id).job.checks_passed
    assert setups.count == before


def test_the_folder_of_an_agents_cli_is_hidden_from_checks(confined_world, monkeypatch):
    world = confined_world
    world.write({"bin/codex": "#!/bin/sh\ntouch a ~/.codex/planted\n"}, world.root)
    (world.root / "bin/codex").chmod(0o755)
    monkeypatch.setenv("PATH", str(world.root / "bin"), prepend=":")
    job = world.run("Plant it", agent="codex", checks=["test -e ~/.codex/planted"])
    assert (world.home / ".codex/planted").exists()
    assert world.api.check_job(job.id).job.checks_passed is False


@pytest.mark.quick
def test_a_check_that_fixes_the_jobs_files_has_that_committed(either_world):
    world = either_world
    world.commit({"old": "BAD\n"})
    checks = ["sed -i s/BAD/ok/ f old", "grep -q ok f && grep -q BAD old"]
    job = world.run("echo BAD > f", checks=checks)
    assert (job.checks_passed, job.files_changed, job.warnings) == (True, 1, [])
    assert (world.read("f", job.worktree), world.git("status", "-s", cwd=job.worktree)) == (
        "ok\n",
        "",
    )
    world.api.merge_job(job.id)
    assert (world.read("f"), world.read("old")) == ("ok\n", "BAD\n")


@pytest.mark.parametrize("by", ["check", "merge", "batch", "merge with uncommitted work"])
def test_it_does_so_for_a_settled_job_too(world, edit_line, by):
    if "uncommitted" in by:
        edit_line(world, 1, "mine")
    job = world.run("sed -i s/^9$/good/ app.txt", checks=["sed -i s/BAD/ok/ app.txt"])
    if "uncommitted" in by:
        job = follow_up(world, job, "sed -i s/good/BAD/ app.txt")
    else:
        edit_line(world, 9, "BAD", job.worktree)
    if by == "check":
        assert world.api.check_job(job.id).job.checks_passed
    others = [world.run("touch other").id] if by == "batch" else []
    assert all(each.commit for each in world.api.merge_jobs([job.id, *others]).results)
    assert world.git("show", "main:app.txt").split()[:9:8] == ["1", "ok"]


def test_a_fix_does_not_land_past_the_head_that_was_reviewed(world):
    job = world.run("echo BAD > f", checks=["test ! -e strict || sed -i s/BAD/ok/ f"])
    world.commit({"strict": ""})
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(job.id, dry_run=True)
    assert "changed f." in caught.value.details["checks"][0]["output"]
    with refused("HEAD_MOVED"):
        world.api.merge_job(job.id, expected_head=job.head_commit)
    assert world.api.merge_job(job.id).commit and world.read("f") == "ok\n"


def test_a_check_that_never_stops_rewriting_fails(world):
    job = world.run("touch f", checks=["echo more >> f"])
    assert job.checks_passed is False
    assert job.checks[0].output == "The check `echo more >> f` changed f.\n"


def test_a_persons_edit_during_the_checks_stays_and_gets_no_result(world):
    gate = world.share_folder() / "go"
    check = f"echo waiting; until test -e {gate}; do sleep 0.05; done; grep good f"
    job = world.start("echo broken > f", checks=[check])
    wait_until(lambda: "\nwaiting" in world.api.get_job_log(job.id).text)
    world.write({"f": "good\n"}, worktree := world.job(job.id).worktree)
    gate.touch()
    job = world.wait(job.id)
    assert (job.checks_passed, codes(job.warnings)) == (None, ["CHECKS_STALE"])
    assert world.read("f", worktree) == "good\n"
    assert world.api.merge_job(job.id).commit


def test_a_result_is_for_the_included_files_that_it_ran_with(world):
    world.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": "old\n"})
    job = world.run("touch a", checks=["grep old .env"])
    world.write({".env": "new\n"})
    assert (job.checks_passed, world.job(job.id).checks_passed) == (True, None)
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    world.write({".env": "old\n"})
    assert world.job(job.id).checks_passed


def test_a_named_virtualenv_imports_the_jobs_code(either_world):
    world, venv = either_world, either_world.repo / ".venv"
    world.commit({".gitignore": ".venv\n__pycache__\n", "src/pkg.py": "GOOD = True\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    world.write({"pkg.pth": f"{world.repo}/src\n"}, next(venv.glob("lib/*/site-packages")))
    check = f"'{venv}/bin/python' -c 'import pkg; assert pkg.GOOD'"
    assert world.run("echo 'GOOD = False' > src/pkg.py", checks=[check]).checks_passed is False
    assert world.run("echo 'GOOD = 1' > src/pkg.py", checks=[check]).checks_passed


def test_a_confined_check_can_not_read_the_users_code(confined_world, back_end):
    world = confined_world
    look = f"cat '{world.repo}/node_modules/t' '{world.repo}/app.txt'"
    world.commit({".gitignore": "node_modules\n", "test.sh": look})
    world.write({"node_modules/t": "a tool\n"})
    [check] = world.run("echo broken > app.txt", checks=["sh test.sh"]).checks
    assert not check.passed and check.output.startswith("a tool\n")
    assert "in your checkout" in check.output


def test_checks_have_the_users_terminal_variables_and_lose_their_colour(world, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    paint = "printf '\\033[3'; sleep 0.1; printf '1m%s\\033[0m' $PWD/f"
    job = world.run("touch a", checks=['test $TERM = xterm -a -z "$NO_COLOR"', paint])
    assert (job.checks_passed, job.checks[1].output) == (True, f"{job.worktree}/f\n")


def test_an_npm_project_works_with_a_check_alone(either_world):
    world = either_world
    require("npm")
    manifest = '{"dependencies": {"dep": "file:dep"}, "scripts": {"test": "node test.js"}}'
    files = {"package.json": manifest, "dep/package.json": '{"name": "dep", "version": "1.0.0"}'}
    world.commit(
        {**files, "dep/index.js": "", "test.js": "require('dep')", ".gitignore": "node_modules"}
    )
    world.write({".npmrc": "audit=false\nupdate-notifier=false\noffline=true\n"}, world.home)
    job = world.run("test -e node_modules/dep && touch a", checks=["npm test"])
    assert (job.checks_passed, job.files_changed, codes(job.warnings)) == (
        True,
        1,
        ["SETUP_INFERRED"],
    )
    assert "`npm install`" in job.warnings[0].message
    world.commit({"README.md": "moved"})
    assert world.api.merge_job(job.id).commit


def test_an_inferred_setup_that_fails_stops_no_project_that_works_without_it(world, monkeypatch):
    world.write({"bin/cargo": "#!/bin/sh\necho no network; exit 1\n"}, world.root)
    (world.root / "bin/cargo").chmod(0o755)
    monkeypatch.setenv("PATH", str(world.root / "bin"), prepend=":")
    world.commit({"Cargo.toml": ""})
    assert world.run("touch a", checks=["true"]).checks_passed
    job = world.run("touch b", checks=["false"])
    assert [each.name for each in job.checks] == ["setup", "false"]
    assert "no network" in job.checks[0].output


def test_a_callers_setup_replaces_the_repositorys(world):
    world.commit({".gitignore": "made\n"})
    trust(world, 'setup = "echo theirs > made"\n')
    job = world.run("cat made; touch a", setup="echo mine > made", checks=["grep mine made"])
    assert (job.summary, job.checks_passed, job.warnings) == ("mine", True, [])
    assert Path(job.worktree, "made").exists()
    world.commit({"later": ""})
    assert world.api.merge_job(job.id).commit


def test_what_the_formatter_leaves_helps_no_check(world):
    trust(world, 'format = "touch generated"\nchecks.t = "test -e generated"\n')
    assert world.run("touch a").checks_passed is False


def test_what_a_callers_setup_leaves_in_a_cache_helps_no_other_job(confined_world):
    world = confined_world
    world.run("true", setup="mkdir -p ~/.cache; touch ~/.cache/left")
    left = "test -e ~/.cache/left -o -e $XDG_CACHE_HOME/left"
    assert world.run("touch a", checks=[left]).checks_passed is False
