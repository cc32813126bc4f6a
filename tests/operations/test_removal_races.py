"""Removing a job's worktree and branch, with a person who acts or a fault just before a step."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from orchestrator.jobs import overwrite
from orchestrator.operations import discard, prune, removal
from orchestrator.operations import discard as afterwards
from orchestrator.operations import merge_loop as loop
from orchestrator.service import Service
from sandbox.git.client import GitError
from tests.support.commands import follow_up
from tests.support.jobless import add_submodule
from tests.support.meddling import before
from tests.support.world import HOLD, codes, refused


def context_of(world):
    return Service(world.repo, "cli").context()


def fail():
    raise GitError("update-ref", "No space left on device")


def die():
    """As a kill does, this leaves the operation unfinished for the next command."""
    raise KeyboardInterrupt


def collect_garbage(world):
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "-q", "--prune=now")


@pytest.mark.quick
def test_a_branch_that_gains_a_commit_as_its_worktree_goes_is_kept(world, monkeypatch):
    job = world.run("touch a")
    commit = world.git("commit-tree", "-p", job.branch, "-m", "Mine", f"{job.branch}^{{tree}}")
    move = ("update-ref", f"refs/heads/{job.branch}", commit)
    before(monkeypatch, removal, "_complete_removal", lambda: world.git(*move))
    left = world.api.discard_job(job.id).job
    assert (left.review, left.branch, left.worktree) == ("pending", job.branch, None)
    assert world.git("rev-parse", job.branch) == commit


@pytest.mark.quick
def test_a_merge_that_is_taken_up_again_keeps_a_worktree_edited_since(world, monkeypatch):
    job = world.run("touch a")
    before(monkeypatch, loop, "clean_up_after_merge", fail)
    with refused("GIT_FAILED"):
        world.api.merge_job(job.id)
    world.write({"mine": "mine\n"}, job.worktree)
    job = world.job(job.id)
    assert (job.review, codes(job.warnings)) == ("pending", ["WORKTREE_KEPT"])
    assert world.read("mine", job.worktree) == "mine\n"


def test_a_follow_up_just_after_the_landing_keeps_the_worktree(world, monkeypatch):
    job = world.run("touch a")
    before(monkeypatch, loop, "clean_up_after_merge", lambda: follow_up(world, job, "touch b"))
    job = world.api.merge_job(job.id).job
    assert (job.review, job.warnings) == ("pending", [])
    assert Path(job.worktree, "b").exists()


def test_a_merge_whose_removal_fails_half_way_is_finished(world, monkeypatch):
    job = world.run("touch a")
    before(monkeypatch, removal, "_complete_removal", fail)
    operation_id = world.api.merge_job(job.id).operation_id
    assert world.job(job.id).warnings == []
    world.assert_nothing_left()
    assert world.api.undo_operation(operation_id).jobs == [job]


@pytest.mark.quick
def test_a_removal_that_died_before_the_folder_went_begins_again(world, monkeypatch):
    job = world.run("touch a")
    before(monkeypatch, overwrite, "move_aside", die)
    with pytest.raises(KeyboardInterrupt):
        world.api.merge_job(job.id)
    world.write({"mine": "mine"}, job.worktree)
    left = world.job(job.id)
    assert (left.review, left.worktree, left.branch) == ("pending", job.worktree, job.branch)


def test_a_submodule_that_is_edited_during_a_merge_keeps_the_worktree(world, monkeypatch):
    add_submodule(world)
    job = world.run("touch a")
    before(
        monkeypatch,
        afterwards,
        "remove",
        lambda: world.write({"lib/app.txt": "mine"}, job.worktree),
    )
    assert "WORKTREE_KEPT" in codes(world.api.merge_job(job.id).job.warnings)
    assert world.read("lib/app.txt", job.worktree) == "mine"


def test_a_job_that_has_only_its_branch_comes_back(world):
    job = world.run("touch a")
    shutil.rmtree(job.worktree)
    operation_id = world.api.discard_job(job.id).operation_id
    world.assert_nothing_left()
    collect_garbage(world)
    world.api.undo_operation(operation_id)
    assert world.git("rev-parse", job.branch) == job.head_commit


def test_a_record_that_names_another_jobs_folder_does_not_remove_it(world):
    job, other = world.run("touch a"), world.run("touch b")
    world.git("switch", "-q", "--detach", cwd=job.worktree)
    with context_of(world).store.edit(job.id) as record:
        record.worktree = Path(other.worktree)
    with refused("LOCAL_CHANGES"):
        world.api.discard_job(job.id)
    assert Path(other.worktree, "b").exists()


def test_a_file_saved_as_a_discard_begins_outlasts_gc(world, monkeypatch):
    job = world.run("touch a")
    before(monkeypatch, overwrite, "move_aside", lambda: world.write({"a": "late"}, job.worktree))
    operation_id = world.api.discard_job(job.id).operation_id
    collect_garbage(world)
    world.api.undo_operation(operation_id)
    assert world.read("a", job.worktree) == "late"


@pytest.mark.quick
def test_a_file_saved_after_prune_has_decided_keeps_the_job(world, monkeypatch):
    job = world.run("touch a")
    world.git("merge", "-q", job.branch)
    before(monkeypatch, prune, "remove", lambda: world.write({"mine": "mine"}, job.worktree))
    assert world.api.prune_jobs().jobs == []
    assert world.read("mine", job.worktree) == "mine"


def test_a_folder_in_the_place_of_a_removed_worktree_is_not_ours(world):
    job = world.run("touch a")
    shutil.rmtree(job.worktree)
    world.api.review_job(job.id)
    world.write({"mine": "mine"}, job.worktree)
    with refused("LOCAL_CHANGES"):
        world.api.discard_job(job.id)
    assert world.read("mine", job.worktree) == "mine"


def test_a_branch_that_is_being_bisected_elsewhere_is_not_deleted(world):
    job = world.run("touch a")
    world.git("switch", "-q", "--detach", cwd=job.worktree)
    world.git("switch", "-q", job.branch)
    world.git("bisect", "start")
    world.git("switch", "-q", "--detach")
    with refused("LOCAL_CHANGES") as caught:
        world.api.discard_job(job.id)
    assert "middle of a bisect" in caught.value.message


def test_prune_keeps_a_job_that_has_only_its_worktree(world):
    job = world.run("touch a")
    world.git("switch", "-q", "--detach", cwd=job.worktree)
    world.git("branch", "-D", job.branch)
    assert world.api.prune_jobs().jobs == []


def test_prune_keeps_an_old_change_that_was_touched_lately(world, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    job = world.run("touch -t 202001010000 a")
    assert world.api.prune_jobs(older_than="1d").jobs == []

    world.start_held(after=[job.id])
    with context_of(world).store.edit(job.id) as record:
        record.touched_at -= timedelta(days=2)
    assert world.api.prune_jobs(older_than="1d").jobs == []  # another job waits for it


def test_only_undecided_attempts_of_the_same_task_go_with_a_merge(world, monkeypatch):
    one, other = world.api.start_attempts("touch $SIDEBRANCH_JOB_ID", ["shell", "shell"]).jobs
    [stranger, _] = world.api.start_attempts("touch b", ["shell", "shell"]).jobs
    world.api.await_jobs()
    before(
        monkeypatch, loop, "clean_up_after_merge", lambda: world.api.merge_job(other.id, keep=True)
    )
    world.api.merge_job(one.id, discard_other_attempts=True)
    other = world.job(other.id)
    assert (other.review, bool(other.worktree)) == ("merged", True)
    assert world.job(stranger.id).review == "pending"


def test_a_job_that_is_followed_up_as_it_is_discarded_stays(world, monkeypatch):
    job = world.run("touch a")
    stop_job = discard.stop_job

    def stop_then_follow_up(*arguments):
        stop_job(*arguments)
        world.api.follow_up_job(job.id, HOLD)

    monkeypatch.setattr(discard, "stop_job", stop_then_follow_up)
    with refused("JOB_RUNNING"):
        world.api.discard_job(job.id)
    assert Path(job.worktree, "a").exists()


def test_a_purge_spares_a_job_that_has_just_come_back(world, monkeypatch):
    job = world.run("touch a")
    before(monkeypatch, discard, "_purge", lambda: world.cli("undo"))
    discard.discard_job(context_of(world), job.id, purge=True)
    assert job.head_commit in world.read(f".git/sidebranch/pins/{job.id}")
