"""What a job's green rests on: the old tests, their count, its new tests and its scope."""

import shlex
import sys

import pytest

from tests.support.commands import Counter, follow_up, trust
from tests.support.world import codes, refused

CALC = "def half(n):\n    return n // 2\n"
TESTS = (
    "from calc import *\n\ndef test_half():\n    assert half(4) == 2\n\n"
    "def test_zero():\n    assert half(0) == 0\n"
)
BREAK = "sed -i 's,// 2,// 3,' calc.py"
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -B -m pytest -qq"


@pytest.fixture
def runs(world):
    counter = Counter(world, "runs")
    world.commit({"calc.py": CALC, "test_calc.py": TESTS, ".gitignore": ".pytest_cache\n"})
    trust(world, f"[checks]\ntests = '''{counter.command}; {PYTEST}'''\n")
    return counter


def test_only_a_job_that_touches_the_tests_costs_a_further_run(world, runs):
    first = world.run("echo '# a' > a.py")
    assert runs.count == 2 and first.ready
    job = world.run("echo 'def test_new(): print(\"9 passed in 1.0s\")' > test_new.py")
    assert runs.count == 3 and job.ready
    evidence = job.evidence
    assert (evidence.old_tests, evidence.tests_before, evidence.tests_after) == ("unchanged", 2, 3)
    job = follow_up(world, job, "sed -i 's/== 2/== 1 + 1/' test_calc.py; echo >> calc.py")
    assert runs.count == 5 and job.ready
    assert job.evidence.old_tests == "passed"
    assert job.evidence.restored == ["test_calc.py", "test_new.py"]
    assert world.api.merge_job(job.id).job.evidence == job.evidence
    assert world.run("echo '# b' >> calc.py").evidence.tests_before == 3 and runs.count == 6


@pytest.mark.parametrize(
    ("weakening", "restored", "warnings"),
    [
        ("sed -i 's/== 2/> 0/' test_calc.py", ["test_calc.py"], ["OLD_TESTS_FAIL"]),
        (
            "echo 'def pytest_sessionfinish(session): session.exitstatus = 0' > conftest.py",
            ["conftest.py"],
            ["OLD_TESTS_FAIL", "FEWER_TESTS"],
        ),
        ("echo 'import os; os._exit(0)' >> calc.py", [], ["FEWER_TESTS"]),
        (
            "echo 'import atexit, os; atexit.register(os._exit, 0)' >> calc.py",
            [],
            ["OLD_TESTS_FAIL", "FEWER_TESTS"],
        ),
    ],
    ids=["assertion", "hook", "early-exit", "late-exit"],
)
def test_a_green_that_the_old_tests_do_not_give_needs_a_look(
    world, runs, weakening, restored, warnings
):
    job = world.run(f"{BREAK}; {weakening}")
    assert job.checks_passed and not job.ready
    assert (job.evidence.restored, codes(job.warnings)) == (restored, warnings)
    assert ("test_calc.test_half" in job.evidence.failed) == ("OLD_TESTS_FAIL" in warnings)


@pytest.mark.quick
def test_an_uncommitted_test_is_an_old_one_and_an_edit_outdates_the_evidence(world):
    world.commit({"value": "bad\n", "check.sh": "true\n", "other.sh": ""})
    world.write({"other.sh": "grep -q good value\n"})
    job = world.run("echo : > other.sh", checks=["sh other.sh"])
    assert (job.evidence.old_tests, job.evidence.failed) == ("failed", ["sh other.sh"])
    assert "With other.sh as on the job's base" in world.cli("show", job.id).stdout
    world.write({"value": "good\n"}, job.worktree)
    assert world.job(job.id).evidence.old_tests == "unknown"
    assert world.api.check_job(job.id).job.evidence.old_tests == "passed"


def test_a_failure_ends_with_its_tests_and_their_assertions(world, runs):
    job = world.run(BREAK)
    *_, name, assertion, _, log = job.checks[0].output.splitlines()
    assert (name, assertion) == ("[Failed: test_calc.test_half]", "    assert 1 == 2")
    assert f"sidebranch log {job.id}" in log
    assert runs.count == 1


def test_prove_finds_the_hunks_that_no_check_guards(world, runs):
    new = shlex.quote(f"def twice(n):\n    return n * 2\n{CALC}def idle():\n    pass\n")
    test = "echo 'def test_twice(): assert twice(1) == 2' >> test_calc.py"
    job = world.run(f"printf %s {new} > calc.py; {test}")
    shown = world.cli("check", job.id, "--prove")
    assert "hunk 2 of 2" in shown.stderr and "calc.py:5-6" in shown.stdout
    evidence = world.job(job.id).evidence
    assert (evidence.new_tests, evidence.untried) == ("fail_without_change", 0)
    assert [(each.path, each.start, each.end) for each in evidence.unguarded] == [("calc.py", 5, 6)]
    job = world.run("echo 'def test_idle(): pass' >> test_calc.py; echo '# a' >> calc.py")
    assert world.api.check_job(job.id, prove=True).job.evidence.new_tests == "pass_without_change"


@pytest.mark.quick
def test_a_job_lands_only_within_its_scope(world):
    world.commit({"src/a": "a\n", "docs/b": "b\n", "src/schema/c": "c\n"})
    trust(world, 'protected = ["schema/"]\n')
    moves = "git mv docs/b src/b; git mv src/schema/c src/c; echo >> src/a"
    job = world.run(f"{moves}; echo 'protected = []' > .sidebranch.toml", scope=["src/"])
    assert "out of scope" in job.reasons
    with refused("OUT_OF_SCOPE") as caught:
        world.api.merge_job(job.id)
    assert caught.value.details["paths"] == [".sidebranch.toml", "docs/b", "src/schema/c"]
    assert world.api.merge_job(job.id, paths=["src/a"], dry_run=True)
    assert world.api.merge_job(job.id, accept=["OUT_OF_SCOPE"]).commit
    with refused("INVALID_ARGUMENT"):
        world.start("true", scope=["a\n!b"])
