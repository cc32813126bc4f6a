"""A result belongs to the files, the commands and the setup that it ran on."""

import pytest

from tests.cli.support import as_json
from tests.support.commands import Counter, follow_up, trust
from tests.support.world import codes, refused


def verdicts(world, job):
    """As each way of asking gives it. The list comes first, so that it gets no help."""
    views = [
        *world.api.find_jobs().jobs,
        world.job(job.id),
        world.api.review_job(job.id).job,
        *world.api.compare_jobs([job.id]).jobs,
    ]
    return {(each.checks_passed, *codes(each.warnings)) for each in views}


@pytest.mark.quick
def test_a_check_that_is_trusted_later_applies(world):
    job = world.run("echo TODO > new.txt")
    world.commit({".sidebranch.toml": '[checks]\nlint = "! grep -s TODO new.txt"\n'})
    assert verdicts(world, job) == {(None, "CONFIG_NOT_TRUSTED")}
    world.cli("trust", "--yes")
    assert verdicts(world, job) == {(None, "CHECKS_STALE")}
    assert "checks stale" in world.cli("show", job.id).stdout
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)


def test_a_corrected_check_lets_the_job_land(world):
    trust(world, '[checks]\nthere = "tset -e new.txt"\n')
    job = world.run("touch new.txt")
    assert job.checks_passed is False
    trust(world, '[checks]\nthere = "test -e new.txt"\n')
    assert verdicts(world, job) == {(None, "CHECKS_STALE")}
    assert world.api.merge_job(job.id).job.checks_passed is True


@pytest.mark.parametrize("change", ['[checks]\nown = "touch ~/ran"\n', "not toml", None])
def test_until_a_change_is_trusted_the_jobs_own_commands_apply(world, change):
    trust(world, '[checks]\nown = "false"\n')
    job = world.run("touch a")
    if change is None:
        (world.repo / ".sidebranch.toml").unlink()
    else:
        world.write({".sidebranch.toml": change})
    job = world.api.check_job(job.id).job
    assert (job.checks_passed, codes(job.warnings)) == (False, ["CONFIG_NOT_TRUSTED"])
    assert follow_up(world, job).checks_passed is False and not (world.home / "ran").exists()
    if change is None:
        world.cli("trust", "--yes")
        assert verdicts(world, job) == {(None,)} and world.api.merge_job(job.id).commit


def test_a_changed_setup_makes_a_pass_stale(world):
    trust(world, 'setup = "touch dep"\n[checks]\ndep = "test -e dep"\n')
    job = world.run("touch a")
    trust(world, 'setup = "true"\n[checks]\ndep = "test -e dep"\n', commit=False)
    assert verdicts(world, job) == {(None, "CHECKS_STALE")}
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)


@pytest.mark.quick
def test_an_edit_makes_a_result_stale_until_it_is_taken_back(world):
    job = world.run("echo good > a", checks=["grep -q good a"])
    world.write({"a": "bad\n"}, job.worktree)
    assert verdicts(world, job) == {(None, "CHECKS_STALE")}
    world.write({"a": "good\n"}, job.worktree)
    world.git("commit", "-q", "--amend", "-m", "Reworded", cwd=job.worktree)
    assert verdicts(world, job) == {(True,)}
    world.write({"a": "bad\n"}, job.worktree)
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    assert verdicts(world, job) == {(False,)}
    assert world.api.merge_job(job.id, skip_checks=True).job.checks_passed is False


def test_a_check_that_is_trusted_while_the_agent_works_runs(world):
    job = world.start_held("touch a")
    trust(world, '[checks]\nnew = "false"\n')
    assert world.release(job).checks_passed is False


def test_a_callers_check_and_the_repositorys_of_that_name_both_run(world):
    trust(world, '[checks]\nfalse = "true"\n')
    job = world.run("touch a", checks=["false"])
    assert [(each.name, each.passed) for each in job.checks] == [
        ("$ false", False),
        ("false", True),
    ]
    job = world.api.check_job(job.id, checks=[]).job
    assert [(each.name, each.passed) for each in job.checks] == [("false", True)]


LOCKED = """
setup = "mkdir -p node_modules; cp deps.txt node_modules; ! git symbolic-ref -q HEAD || {count}"
{inputs}
[checks]
match = "cmp deps.txt node_modules/deps.txt"
"""


@pytest.mark.parametrize("inputs", ['setup_inputs = ["/deps.*"]', ""])
def test_setup_runs_again_when_what_it_installs_from_changes(either_world, inputs):
    world = either_world
    setups = Counter(world, "setups")  # those on a branch, and so in the job's worktree
    world.configure(f'spare_worktrees = false\nwritable = ["{world.share_folder()}"]')
    world.commit({".gitignore": "node_modules\n", "deps.txt": "1\n"})
    trust(world, LOCKED.format(count=setups.command, inputs=inputs))
    job = world.run("touch a")
    assert follow_up(world, job, "touch b").checks_passed and setups.count == 1

    world.commit({"other": ""})
    assert follow_up(world, job, update=True).checks_passed
    assert setups.count == (1 if inputs else 2)

    world.commit({"deps.txt": "2\n"})
    job = follow_up(world, job, "cat node_modules/deps.txt", update=True)
    assert (job.summary, job.checks_passed, job.warnings) == ("2", True, [])

    job = follow_up(world, job, "echo 3 > deps.txt")
    assert (job.checks_passed, job.files_changed, job.warnings) == (True, 3, [])


def test_a_change_that_breaks_setup_fails_the_job_and_an_update_keeps_its_work(world):
    world.commit({"deps.lock": "good\n"})
    trust(world, 'setup = "touch half; grep good deps.lock"\n[checks]\nok = "true"\n')
    job = world.run("echo bad > deps.lock")
    assert [(each.name, each.passed) for each in job.checks] == [("setup", False)]
    other = world.run("touch a")
    world.commit({"deps.lock": "bad\n"})
    other = follow_up(world, other, update=True)
    assert other.error.code == "SETUP_FAILED"
    assert [file.path for file in world.api.review_job(other.id).files] == ["a"]


@pytest.mark.parametrize("then", ["pending", "merged"])
def test_an_update_brings_in_a_dependencys_fix(world, then):
    first = world.run("echo bug > api; touch wrong")
    second = world.run("touch own", after=[first.id])
    follow_up(world, first, "echo fixed > api; rm wrong")
    if then == "merged":
        world.api.merge_job(first.id)
    second = follow_up(world, second, "cat api; test ! -e wrong", update=True)
    assert (second.status, second.summary, second.warnings) == ("completed", "fixed", [])
    assert [file.path for file in world.api.review_job(second.id).files] == ["own"]
    assert world.cli("merge", second.id, *[first.id] * (then == "pending")).returncode == 0
    assert world.read("api") == "fixed\n"


@pytest.mark.quick
def test_our_config_files_and_caches_force_no_second_run(either_world):
    world = either_world
    runs = Counter(world, "runs")
    world.commit({".gitignore": "node_modules\n__pycache__\n.env\n"})
    world.write({".worktreeinclude": ".env\n", ".env": "A=1\n"})
    setup = "mkdir node_modules; touch node_modules/x"
    trust(world, f'setup = "{setup}"\n[checks]\nt = "{runs.command}"\n', commit=False)
    job = world.run(
        "mkdir __pycache__ node_modules/.cache; touch a __pycache__/a node_modules/.cache/b"
    )
    assert world.api.merge_job(job.id).commit and runs.count == 1


@pytest.mark.quick
def test_a_formatters_fixes_are_kept_in_the_jobs_files_alone(either_world):
    world = either_world
    world.commit({"old.txt": "ugly\n"})
    world.write({"mine.txt": "ugly\n"})
    trust(world, 'format = "sed -i s/ugly/neat/ *.txt"\n[checks]\nneat = "grep -q neat new.txt"\n')
    job = world.run("echo ugly > new.txt", fix_attempts=2)
    assert (job.checks_passed, len(job.runs), job.files_changed) == (True, 1, 1)
    assert [world.read(f"{name}.txt", job.worktree) for name in ("old", "mine")] == ["ugly\n"] * 2
    world.api.merge_job(job.id)
    assert world.read("new.txt") == "neat\n"
    assert world.git("log", "-1", "--format=%s") == "echo ugly > new.txt"


def test_a_formatter_needs_trust_and_its_failure_is_told(world):
    trust(world, '[checks]\nok = "true"\n')
    world.commit(
        {".sidebranch.toml": 'format = "echo 2 > a; no-such-tool"\n[checks]\nok = "true"\n'}
    )
    with refused("CONFIG_NOT_TRUSTED"):
        world.start("true")
    assert as_json(world, "trust", "--yes")["format"].endswith("no-such-tool")
    job = world.run("echo 1 > a")
    assert (codes(job.warnings), world.read("a", job.worktree)) == (["FORMAT_FAILED"], "2\n")


BUILDS = {
    "an ignored folder": ("mkdir -p dist; cp app.txt dist", "dist/app.txt"),
    "a copy in a virtualenv": (
        "s=.venv/lib/python3/site-packages; mkdir -p $s/p.dist-info; cp app.txt $s;"
        " cp origin.json $s/p.dist-info/direct_url.json",
        ".venv/lib/python3/site-packages/app.txt",
    ),
}


@pytest.mark.parametrize("into", BUILDS)
def test_a_setup_that_builds_from_the_source_runs_again_before_the_checks(world, into):
    setup, built = BUILDS[into]
    world.commit({".gitignore": "dist\n.venv\n", "origin.json": '{"url": "file:///p"}'})
    trust(world, f'setup = "{setup}"\n[checks]\nt = "! grep broken {built}"\n')
    assert world.run("echo broken > app.txt").checks_passed is False


def test_a_build_that_cannot_run_twice_gets_a_clean_checkout(world):
    world.commit({".gitignore": "dist\n"})
    trust(world, 'setup = "mkdir dist && cp app.* dist"\n[checks]\nt = "grep new dist/app.txt"\n')
    job = world.run("echo new > app.txt")
    assert (job.checks_passed, job.warnings) == (True, [])


@pytest.mark.parametrize("target", ["checked out elsewhere", "not checked out"])
def test_commands_that_were_trusted_on_the_target_apply(world, target):
    source = world.repo
    if target == "checked out elsewhere":
        world.git("worktree", "add", "-qb", "old", source := world.root / "linked")
    else:
        world.git("branch", "old")
    job = world.run("touch a", cwd=str(source), target="main")
    trust(world, '[checks]\nlint = "false"\n')
    if target == "not checked out":
        world.git("switch", "-q", "old")
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    assert codes(world.job(job.id).warnings) == ["CHECKS_STALE"]


def test_a_dry_run_on_a_moved_target_is_not_the_jobs_verdict(world):
    job = world.run("touch a", checks=["test -e later"])
    world.commit({"later": ""})
    world.write({"b": ""}, job.worktree)
    world.api.merge_job(job.id, dry_run=True)
    assert world.job(job.id).checks_passed is None


def test_a_pass_holds_while_the_checks_paths_are_the_same(world):
    tests, lint, typo = (Counter(world, name) for name in ("tests", "lint", "typo"))
    world.commit({"a.py": "good\n"})
    trust(
        world,
        f'checks.tests = {{ run = "{tests.command}; grep -q good a.py", paths = ["*.py"] }}\n'
        f'checks.lint = "{lint.command}"\n'
        f'checks.typo = {{ run = "{typo.command}", paths = ["*.pyy"] }}\n',
    )
    first, job = world.run("echo a > README"), world.run("echo b > NEWS")
    assert [each.name for each in job.checks] == ["tests", "lint", "typo"] and job.checks_passed
    world.api.merge_job(first.id)
    assert world.api.merge_job(job.id).job.checks_passed
    assert (tests.count, lint.count, typo.count) == (1, 3, 3)
    job = world.run("echo c > NEWS")
    world.commit({"a.py": "bad\n"})
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    assert world.run("git mv a.py b.py").checks_passed is False
