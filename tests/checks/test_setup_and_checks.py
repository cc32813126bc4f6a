"""What runs before and after the agent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import trust
from tests.support.world import HOLD, codes, refused, wait_until


@pytest.mark.quick
def test_commands_run_only_while_trusted(world):
    world.commit({".sidebranch.toml": 'setup = "true"\n'})
    with refused("CONFIG_NOT_TRUSTED"):
        world.start("true")
    world.cli("trust", "--yes")
    job = world.run("echo 'setup = \"touch mine\"' > .sidebranch.toml")
    assert job.status == "completed"
    world.write({".sidebranch.toml": 'setup = "false"\n'})
    with refused("CONFIG_NOT_TRUSTED"):
        world.start("true")


def test_what_setup_and_checks_write_is_not_the_jobs_change(either_world):
    world = either_world
    world.commit({".gitignore": "deps/\nreport/\n"})
    trust(
        world,
        'setup = "mkdir deps; touch deps/x; echo lock > lock.txt; echo 0 >> app.txt"\n'
        '[checks]\nlint = "cat a.txt; echo tidy > README.md; mkdir report; touch junk report/x"',
    )
    job = world.run("cat lock.txt > a.txt")
    assert [(check.name, check.passed, check.output) for check in job.checks] == [
        ("lint", True, "lock\n")
    ]
    review = world.api.review_job(job.id)
    assert [file.path for file in review.files] == ["a.txt"]
    assert review.job.warnings == []
    assert world.read("README.md", job.worktree) == "# Example\n"
    assert not Path(job.worktree, "junk").exists()


def test_a_change_to_a_file_that_setup_wrote_takes_it_over(world):
    trust(world, 'setup = "echo one > lock.txt"\n')
    job = world.run("echo two >> lock.txt")
    assert (world.git("show", f"{job.branch}:lock.txt"), job.warnings) == ("one\ntwo", [])


def test_a_failed_setup_shows_its_output_and_can_be_tried_again(either_world):
    world = either_world
    trust(world, 'setup = "cat ~/ready"\n')
    job = world.run("touch a")
    assert (job.status, job.error.code, job.review) == ("failed", "SETUP_FAILED", "empty")
    assert "No such file" in job.error.message
    world.assert_nothing_left()
    world.write({"ready": ""}, cwd=world.home)
    world.api.follow_up_job(job.id, "touch a")
    assert world.wait(job.id).files_changed == 1


def test_a_kill_during_setup_leaves_nothing(world):
    trust(world, f'setup = "touch half; {HOLD}"\n')
    job = world.start("touch a")
    wait_until(lambda: "\nholding" in world.api.get_job_log(job.id).text)
    job = world.api.kill_job(job.id).job
    assert (job.status, job.review) == ("killed", "empty")
    world.assert_nothing_left()


def test_an_included_file_reaches_no_commit(either_world):
    world = either_world
    world.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": "KEY=hush\n"})
    job = world.run("cat .env; : > .gitignore; git add -A; git commit -qm All")
    assert (job.summary, job.files_changed) == ("KEY=hush", 1)
    assert "hush" not in world.git("log", "--all", "-p")


def test_running_jobs_have_ports_of_their_own(world):
    jobs = [
        world.start_held("echo $SIDEBRANCH_PORT $SIDEBRANCH_JOB_ID $SIDEBRANCH_BASE") for _ in "ab"
    ]
    first, second = (world.release(job).summary.split() for job in jobs)
    assert abs(int(first[0]) - int(second[0])) >= 10
    assert first[1:3] == [jobs[0].id, world.git("rev-parse", "HEAD")]


@pytest.mark.quick
def test_a_failed_check_goes_back_to_the_agent(world):
    fix = "if grep -q 'want 2' $0; then echo 2; else echo 1; fi > n.txt"
    world.configure(f'[agents.fixer]\ncommand = ["sh", "-c", "{fix}", "{{prompt_file}}"]\n')
    check = "grep -q 2 n.txt || { echo want $((1+1)); false; }"
    job = world.run("Write the number", agent="fixer", checks=[check], fix_attempts=3)
    assert ([run.kind for run in job.runs], job.checks_passed) == (["first", "fix"], True)


def test_fixes_are_bounded(world):
    job = world.run("echo 1 >> n.txt", checks=["false"], fix_attempts=2)
    assert (job.status, job.checks_passed, job.insertions) == ("completed", False, 3)


def test_a_check_has_a_time_limit(world):
    job = world.run("touch a", checks=["sleep 600"], timeout_seconds=2)
    assert (job.status, job.checks_passed) == ("completed", False)
    assert "time limit" in job.checks[0].output


def test_a_kill_during_a_check_takes_back_its_writes(world):
    job = world.start("touch a", checks=[f"touch junk; {HOLD}"])
    wait_until(lambda: "\nholding" in world.api.get_job_log(job.id).text)
    assert world.api.kill_job(job.id).job.status == "killed"
    assert [file.path for file in world.api.review_job(job.id).files] == ["a"]


def activate_venv(world, monkeypatch):
    venv = world.repo / ".venv"
    world.commit({".gitignore": ".venv\n__pycache__\n", "src/pkg.py": "WHOSE = 'main'\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    monkeypatch.setenv("PATH", f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return next(venv.glob("lib/*/site-packages"))


EDIT_AND_IMPORT = "echo \"WHOSE = 'job'\" > src/pkg.py; python -c 'import pkg; print(pkg.WHOSE)'"


def test_an_editable_install_imports_the_jobs_code(either_world, monkeypatch):
    site = activate_venv(either_world, monkeypatch)
    (site / "pkg.pth").write_text(f"{either_world.repo / 'src'}\n", encoding="utf-8")
    assert either_world.run(f"{EDIT_AND_IMPORT}; echo $VIRTUAL_ENV").summary == "job"


def test_pythonpath_imports_the_jobs_code(world, monkeypatch):
    activate_venv(world, monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(world.repo / "src"))
    assert world.run(EDIT_AND_IMPORT).summary == "job"


def test_an_install_that_cannot_be_redirected_is_warned_about(world, monkeypatch):
    origin = f'{{"url": "{world.repo.as_uri()}", "dir_info": {{"editable": true}}}}'
    world.write({"pkg-1.dist-info/direct_url.json": origin}, cwd=activate_venv(world, monkeypatch))
    assert codes(world.run("echo done").warnings) == ["TESTS_MAIN_CHECKOUT"]
