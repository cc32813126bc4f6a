"""A merge is killed half way, and the user acts before the next command."""

import signal
import subprocess
import sys

import pytest

KILLED_MERGE = """
import os, signal, sys, psutil
from orchestrator import Orchestrator
from sandbox.landing.transaction import LandingTransaction

repo, job_id, step = sys.argv[1:]
real = getattr(LandingTransaction, step)

def then_die(*arguments):
    real(*arguments)
    for child in psutil.Process().children():  # the git that holds the branch
        child.kill()
    os.kill(os.getpid(), signal.SIGKILL)

setattr(LandingTransaction, step, then_die)
Orchestrator(repo).merge_job(job_id)
"""


@pytest.fixture
def killed_after(world, edit_line):
    edit_line(world, 1, "mine")
    job = world.run("echo job >> app.txt; echo job >> README.md")

    def kill(step):
        command = [sys.executable, "-c", KILLED_MERGE, world.repo, job.id, step]
        assert subprocess.run(command).returncode == -signal.SIGKILL
        return job

    return kill


@pytest.mark.parametrize("step", ["_stage", "_swap_files", "_swap_index"])
def test_it_is_rolled_back_with_the_locks_of_its_git(world, killed_after, state_of, step):
    before = state_of(world)
    job = killed_after(step)
    assert (world.job(job.id).review, state_of(world)) == ("pending", before)
    assert world.api.merge_job(job.id).commit


@pytest.mark.quick
def test_it_is_finished_once_the_branch_has_moved(world, killed_after):
    job = killed_after("carry_out")
    world.commit({"later": ""})
    assert world.job(job.id).review == "merged"
    assert world.git("status", "--porcelain") == " M app.txt"
    world.assert_nothing_left()


def test_a_file_edited_after_the_crash_is_not_rolled_back(world, killed_after, edit_line):
    job = killed_after("_swap_files")
    edit_line(world, 10, "after the crash")
    assert world.job(job.id).review == "pending"
    assert {"mine", "after the crash"} < set(world.read("app.txt").splitlines())
    assert world.git("status", "--porcelain") == " M app.txt"


def test_a_user_who_breaks_the_locks_and_commits_sees_no_reverse_diff(world, killed_after):
    job = killed_after("_swap_index")
    for lock in list((world.repo / ".git").rglob("*.lock")):
        lock.unlink()
    world.git("commit", "-qam", "All of it")
    world.job(job.id)
    assert world.git("status", "--porcelain") == ""
    assert [each.id for each in world.api.prune_jobs().jobs] == [job.id]
