"""Checks and commands with no agent, and calling them off."""

import os
import pty
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.jobs.home import Home
from orchestrator.jobs.store import Store
from orchestrator.tasks import task
from tests.cli.support import as_json
from tests.support.commands import Counter
from tests.support.mcp import connect
from tests.support.world import SIDEBRANCH, refused, wait_until

SLOW = "if test -e later; then echo waiting; sleep 600; fi"


def await_log(world, job, text="\nwaiting"):
    wait_until(lambda: text in world.api.get_job_log(job.id).text, f"{text!r} in the log")


@pytest.mark.quick
def test_a_failure_whose_cause_has_gone_is_checked_again(either_world):
    world = either_world
    runs = Counter(world, "runs")
    job = world.run("touch a", checks=[f"{runs.command}; test -e ~/.service-is-up"])
    world.write({".service-is-up": ""}, world.home)
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(job.id)
    assert "check_job" in caught.value.message
    assert f"`sidebranch check {job.id}`" in world.cli("merge", job.id).stderr
    checked = world.api.check_job(job.id)
    assert (checked.job.checks_passed, checked.pending, len(checked.job.runs)) == (True, False, 1)
    assert world.api.merge_job(job.id).commit and runs.count == 2
    world.assert_nothing_left()


def test_a_new_failure_takes_back_an_earlier_pass(world):
    job = world.run("touch a", checks=["test ! -e ~/down"])
    world.write({"down": ""}, world.home)
    assert world.cli("check", job.id).returncode == 1
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)


def test_new_checks_replace_the_callers(world):
    job = world.run("touch a", checks=["false"])
    checks = as_json(world, "check", job.id, "--check", "test -e a")["job"]["checks"]
    assert [(each["name"], each["passed"]) for each in checks] == [("test -e a", True)]
    world.commit({"later": ""})
    assert world.api.merge_job(job.id).commit
    with refused("INVALID_ARGUMENT"):
        world.api.check_job(job.id, checks=[" "])
    with refused("JOB_RUNNING"):
        world.api.check_job(world.start_held().id)


def test_a_slow_check_is_pending_and_its_outcome_waits(world, monkeypatch):
    runs, gate = Counter(world, "runs"), world.share_folder() / "gate"
    job = world.run("touch a")
    monkeypatch.setattr(task, "PATIENCE_SECONDS", 0)
    checks = [f"{runs.command}; until test -e {gate}; do sleep 0.05; done"]
    for _ in range(2):
        result = world.api.check_job(job.id, checks=checks)
        assert (result.pending, result.job.checks_passed) == (True, None)
    gate.touch()
    wait_until(lambda: not world.processes())
    result = world.api.check_job(job.id, checks=checks)
    assert (result.pending, result.job.checks_passed, runs.count) == (False, True, 1)


@pytest.mark.quick
def test_a_kill_calls_off_a_merge_and_lets_the_next_go_on(either_world):
    world = either_world
    job, other = world.run("touch a", checks=[SLOW]), world.run("touch b", checks=["true"])
    world.commit({"later": ""})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(world.api.merge_job, job.id)
        await_log(world, job)
        second = pool.submit(world.api.merge_job, other.id)
        await_log(world, other, "Waiting for other checks")
        assert "Called off" in world.cli("kill", job.id).stdout
        with refused("INTERRUPTED"):
            first.result()
        assert second.result().commit
    job = world.job(job.id)
    assert (job.status, job.review, (world.repo / "a").exists()) == ("completed", "pending", False)
    assert world.processes("sleep") == []
    world.git("rm", "-q", "later")
    world.git("commit", "-qm", "Sooner")
    assert world.api.merge_job(job.id).commit
    world.assert_nothing_left()


def test_a_merge_holds_up_none_into_another_branch_and_a_waiting_one_can_be_killed(world):
    slow, waiting, apart = (world.run(f"touch {name}", checks=[SLOW]) for name in "abc")
    world.git("switch", "-qc", "side")
    world.commit({"side": ""})
    world.git("switch", "-q", "main")
    world.commit({"later": ""})
    with ThreadPoolExecutor() as pool:
        pool.submit(world.api.merge_job, slow.id)
        await_log(world, slow)
        second = pool.submit(world.api.merge_job, waiting.id)
        await_log(world, waiting, "Waiting for other checks")
        assert world.api.merge_job(apart.id, into="side").commit
        world.api.kill_job(waiting.id)
        with refused("INTERRUPTED"):
            second.result()
        world.api.discard_job(slow.id)
    assert world.processes("sleep") == []


@pytest.mark.parametrize("command", ["merge", "check"])
def test_the_terminal_shows_the_checks_and_ctrl_c_calls_them_off(world, command):
    job = world.run("touch a", checks=["if test -e ~/slow; then echo waiting; sleep 600; fi"])
    world.commit({"later": ""})
    world.write({"slow": ""}, world.home)
    with subprocess.Popen(
        [SIDEBRANCH, command, job.id], cwd=world.repo, stderr=subprocess.PIPE
    ) as process:
        assert b"waiting\n" in iter(process.stderr.readline, b"")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    wait_until(lambda: not world.processes())
    assert world.job(job.id).review == "pending" and not (world.repo / "a").exists()


def test_the_log_has_what_a_merges_checks_printed(world):
    job = world.run("touch a", checks=["if test -e later; then cat later; fi"])
    world.commit({"later": "some text\n"})
    world.api.merge_job(job.id)
    assert "some text" in world.cli("log", job.id).stdout


@pytest.mark.quick
def test_what_a_command_changes_is_a_persons_edit(either_world):
    world = either_world
    job = world.run("touch a", checks=["true"])
    command = "echo $SIDEBRANCH_JOB_ID; touch b c; git add b; git commit -qm B; echo no >&2; exit 3"
    ran = world.api.run_in_job(job.id, command)
    assert (ran.exit_code, ran.output) == (3, f"{job.id}\nno\n")
    assert (ran.job.files_changed, ran.job.checks_passed, len(ran.job.runs)) == (3, None, 1)
    assert world.git("log", "-1", "--format=%s", job.branch) == "B"


def test_a_command_is_confined_bounded_and_leaves_nothing_running(confined_world):
    world = confined_world
    job = world.run("touch a")
    assert "Read-only" in world.api.run_in_job(job.id, f"touch '{world.repo}/escaped'").output
    assert len(world.api.run_in_job(job.id, "yes | head -c 1000000").output) < 7000
    ran = world.api.run_in_job(job.id, "setsid sleep 600 & sleep 600", timeout_seconds=0.2)
    assert ran.exit_code is None and "time limit" in ran.output
    assert world.processes("sleep") == []
    with refused("INVALID_ARGUMENT"):
        world.api.run_in_job(world.run("true").id, "true")


def test_a_job_can_be_reviewed_and_merged_but_not_removed_under_a_command(either_world):
    world = either_world
    job = world.run("touch a")
    command = "touch b; git add b; git commit -qm B; touch started; sleep 600"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(world.api.run_in_job, job.id, command)
        wait_until(lambda: os.path.exists(f"{job.worktree}/started"))
        assert world.api.review_job(job.id).job.files_changed == 3
        for call in (world.api.follow_up_job, world.api.run_in_job):
            with refused("JOB_RUNNING"):
                call(job.id, "true")
        assert world.api.merge_job(job.id).job.worktree == job.worktree
        world.api.kill_job(job.id)
        assert running.result().exit_code is None
    assert [each.id for each in world.api.prune_jobs().jobs] == [job.id]


def test_exec_passes_on_input_output_and_the_exit_status(either_world):
    job = either_world.run("touch a")
    result = either_world.cli(
        "exec", job.id, "--", "sh", "-c", "cat; echo $0 >&2; exit 7", "a b", stdin="in"
    )
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "a b\n")
    assert either_world.cli("exec", job.id, stdin="ls a").stdout == "a\n"


def test_exec_opens_a_shell_on_the_terminal(either_world, monkeypatch):
    world = either_world
    job = world.run("touch a")
    monkeypatch.setenv("SHELL", "/bin/bash")
    outer, inner = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
    with subprocess.Popen([SIDEBRANCH, "exec", job.id], cwd=world.repo, **streams) as process:
        os.write(outer, b"test -t 0 && touch on-terminal; sleep 600\n")
        wait_until(lambda: world.processes("600"))
        os.write(outer, b"\x03")
        wait_until(lambda: not world.processes("600"))
        os.write(outer, b"exit 5\n")
        assert process.wait() == 5
    os.close(outer), os.close(inner)
    assert world.api.review_job(job.id).job.files_changed == 2


def test_below_full_access_a_client_runs_no_command_of_its_own(world):
    job = world.run("touch a", checks=["true"])
    world.configure('max_access = "edit"\n')
    with connect(world) as server:
        for tool, given in (
            ("run_in_job", {"command": "true"}),
            ("check_job", {"checks": ["true"]}),
        ):
            result = server.call(tool, job_id=job.id, **given)
            assert result.structured_content["error"]["code"] == "ACCESS_DENIED"
        assert server.ok("check_job", job_id=job.id)["job"]["checks_passed"] is True
    assert world.cli("exec", job.id, "--", "true").returncode == 0


def test_a_kill_while_the_commit_is_signed_lands_nothing(world):
    job = world.run("touch a", checks=["true"])
    world.commit({"later": ""})
    wait = "touch ~/signing; until test -e ~/told; do sleep 0.05; done"
    sign = "echo >&2; echo '[GNUPG:] SIG_CREATED ' >&2; echo signature"
    world.write({"gpg": f"#!/bin/sh\ncat > /dev/null; {wait}; {sign}\n"}, world.home)
    (world.home / "gpg").chmod(0o755)
    world.git("config", "gpg.program", world.home / "gpg")
    world.git("config", "commit.gpgsign", "true")
    with ThreadPoolExecutor() as pool:
        merging = pool.submit(world.api.merge_job, job.id)
        wait_until((world.home / "signing").exists)
        killing, store = pool.submit(world.api.kill_job, job.id), Store(Home(world.state))
        wait_until(
            lambda: store.database.execute("SELECT * FROM tasks WHERE stopping != ''").fetchall()
        )
        world.write({"told": ""}, world.home)
        assert killing.result().job.review == "pending"
        with refused("INTERRUPTED"):
            merging.result()


def test_checks_that_are_called_off_replace_none(world):
    job = world.run("touch a later", checks=["true"])
    with ThreadPoolExecutor() as pool:
        pool.submit(world.api.check_job, job.id, checks=[SLOW])
        await_log(world, job)
        assert world.api.kill_job(job.id).job.checks == job.checks


def test_an_outcome_that_nobody_waits_for_is_not_given_as_new(world):
    job = world.run("touch a")
    check = "echo waiting; until test -e ~/go; do sleep 0.05; done; test -e ~/up"
    with subprocess.Popen(
        [SIDEBRANCH, "check", job.id, "--check", check], cwd=world.repo
    ) as caller:
        await_log(world, job)
        caller.terminate()
    world.write({"go": ""}, world.home)
    wait_until(lambda: not world.processes())
    world.write({"up": ""}, world.home)
    assert world.api.check_job(job.id, checks=[check]).job.checks_passed


def test_a_hang_up_ends_the_command(unconfined_world):
    world = unconfined_world
    job = world.run("touch a")
    with subprocess.Popen(
        [SIDEBRANCH, "exec", job.id, "sleep 600; true"], cwd=world.repo
    ) as process:
        wait_until(lambda: world.processes("600"))
        process.send_signal(signal.SIGHUP)
    assert world.processes("600") == []


def test_input_that_nobody_reads_blocks_no_kill(world):
    job = world.run("touch a")
    outer, inner = pty.openpty()
    command = [SIDEBRANCH, "exec", job.id, "stty raw -echo; sleep 600"]
    with subprocess.Popen(command, cwd=world.repo, stdin=inner, stdout=inner) as process:
        wait_until(lambda: world.processes("600"))
        os.set_blocking(outer, False)
        with pytest.raises(BlockingIOError):
            while True:
                os.write(outer, b"x" * 100)
        world.api.kill_job(job.id)
    os.close(outer), os.close(inner)
    assert process.returncode != 0 and world.processes("600") == []
