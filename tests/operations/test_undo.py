"""Undoing a merge, the history, and checking a job out."""

import json
import os
from pathlib import Path

import pytest

from orchestrator.operations import discard
from orchestrator.service import Service
from tests.support.commands import follow_up
from tests.support.world import HOLD, codes, refused, wait_until

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("strategy", ["squash", "merge", "apply"])
def test_undo_takes_back_the_merge_and_none_of_the_users_edits(world, edit_line, strategy):
    edit_line(world, 1, "before")
    start = world.git("rev-parse", "main")
    job = world.run("echo job >> app.txt; touch a")
    merged = world.api.merge_job(job.id, strategy=strategy)
    edit_line(world, 10, "after")
    world.git("gc", "-q", "--prune=now")
    [back] = world.api.undo_operation(merged.operation_id).jobs

    assert back == job
    assert world.git("rev-parse", "main") == start
    assert world.git("status", "--porcelain") == " M app.txt"
    assert [line for line in world.read("app.txt").split() if line.isalpha()] == ["before", "after"]
    assert world.git("status", "--porcelain", cwd=job.worktree) == " M app.txt"
    assert world.api.merge_job(job.id).commit


def test_an_edit_that_the_user_had_made_too_stays(world):
    job = world.run("echo same >> README.md")
    world.write({"README.md": "# Example\nsame\n"})
    world.api.undo_operation(world.api.merge_job(job.id).operation_id)
    assert world.read("README.md") == "# Example\nsame\n"


@pytest.mark.parametrize("since", ["a commit", "a push", "an edit"])
def test_a_merge_that_was_built_on_is_not_undone(world, state_of, since):
    merged = world.api.merge_job(world.run("echo job > a").id)
    if since == "a commit":
        world.commit({"b": ""})
    elif since == "an edit":
        world.write({"a": "mine\n"})
    else:
        world.git("init", "-q", "--bare", str(world.root / "remote"))
        world.git("remote", "add", "origin", str(world.root / "remote"))
        world.git("push", "-q", "origin", "main")
    before = state_of(world)
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(merged.operation_id)
    assert f"git revert {merged.commit}" in caught.value.message
    assert state_of(world) == before


def test_applied_changes_that_were_committed_are_not_undone(world):
    merged = world.api.merge_job(world.run("touch a").id, strategy="apply")
    world.commit({"a": ""})
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(merged.operation_id)


def test_undo_keeps_a_follow_up_and_removes_a_branch_that_the_merge_made(world):
    job = world.run("touch a")
    merged = world.api.merge_job(job.id, into="new")
    world.api.follow_up_job(job.id, "touch b")
    world.wait(job.id)
    world.api.undo_operation(merged.operation_id)
    assert world.git("branch", "--list", "new") == ""
    assert [file.path for file in world.api.review_job(job.id).files] == ["a", "b"]


def test_undo_walks_back_through_the_history(world):
    job = world.run("touch a b", name="two")
    part = world.api.merge_job(job.id, paths=["a"])
    world.api.discard_job(job.id)
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(part.operation_id)
    assert [world.cli("undo").returncode for _ in range(3)] == [0, 0, 1]
    assert [file.path for file in world.api.review_job(job.id).files] == ["a", "b"]
    [history] = json.loads(world.cli("history", "--json").stdout).values()
    assert [(each["description"], each["undone"]) for each in history] == [
        ("Discarded two", True),
        ("Squashed part of two into main", True),
    ]


def test_undo_follows_a_moved_repository(world):
    merged = world.api.merge_job(world.run("touch a").id)
    world.repo = world.repo.rename(world.root / "moved")
    [back] = world.api.undo_operation(merged.operation_id).jobs
    assert not (world.repo / "a").exists() and world.read("a", back.worktree) == ""


def test_checkout_hands_the_branch_to_the_user(world, state_of):
    job = world.run("echo job > a")
    world.write({"a": "in the way\n"})
    before = state_of(world)
    refusal = json.loads(world.cli("checkout", job.id, "--json").stdout)["error"]
    assert (refusal["code"], refusal["paths"]) == ("LOCAL_CHANGES", ["a"])
    assert state_of(world) == before
    assert world.git("branch", "--show-current", cwd=job.worktree) == job.branch

    (world.repo / "a").unlink()
    world.write({"b": "in the worktree\n"}, job.worktree)
    assert world.cli("checkout", job.id).returncode == 0
    assert world.git("status", "--porcelain", "-b") == f"## {job.branch}"
    world.commit({"c": "here\n"})
    with refused("LOCAL_CHANGES"):
        world.api.discard_job(job.id)
    assert "WORKTREE_KEPT" in codes(world.api.merge_job(job.id).job.warnings)
    world.git("switch", "-q", "main")
    assert world.git("ls-files", "a", "b", "c").split() == ["a", "b", "c"]
    world.api.prune_jobs()
    world.assert_nothing_left()


@pytest.mark.quick
@pytest.mark.parametrize("taken", ["folder", "branch"])
def test_undo_refuses_a_folder_or_a_branch_that_is_taken_again(world, taken):
    job = world.run("touch a")
    operation_id = world.api.discard_job(job.id).operation_id
    if taken == "folder":
        world.write({"mine": "mine"}, job.worktree)
    else:
        world.git("branch", job.branch)
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(operation_id)
    assert os.path.exists(Path(job.worktree, "mine")) == (taken == "folder")


def test_undo_waits_for_a_follow_up_and_refuses_after_an_update(world):
    job = world.run("touch a")
    merged = world.api.merge_job(job.id)
    world.api.follow_up_job(job.id, f"touch b; {HOLD}")
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(merged.operation_id)
    assert "runs again" in caught.value.message

    wait_until(lambda: "holding" in world.api.get_job_log(job.id).text)
    world.release(job)
    world.commit({"later": ""})
    world.api.follow_up_job(job.id, "true", update=True)
    world.wait(job.id)
    world.git("reset", "-q", "--hard", merged.commit)
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(merged.operation_id)
    assert "brought up to date" in caught.value.message


def test_undo_passes_over_a_pruned_job_that_was_purged(world):
    purged, other = world.run("touch a"), world.run("touch b")
    operation_id = world.api.prune_jobs(older_than="0s").operation_id
    discard.discard_job(Service(world.repo, "cli").context(), purged.id, purge=True)
    assert [job.id for job in world.api.undo_operation(operation_id).jobs] == [other.id]
    assert not os.path.exists(purged.worktree)


def test_an_apply_is_not_undone_in_another_checkout(world):
    merged = world.api.merge_job(world.run("touch a").id, strategy="apply")
    world.git("switch", "-qc", "side")
    world.git("worktree", "add", "-q", str(world.root / "other"), "main")
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(merged.operation_id)
    assert "is now checked out in" in caught.value.message


def test_a_discard_is_not_undone_after_a_follow_up(world):
    job = world.run("touch a")
    world.api.merge_job(job.id, keep=True)
    operation_id = world.api.discard_job(job.id).operation_id
    job = follow_up(world, job, "touch b")
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(operation_id)
    assert world.job(job.id) == job


def test_undo_says_that_the_target_has_moved_on(world):
    merged = world.api.merge_job(world.run("touch a").id)
    world.commit({"later": ""})
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(merged.operation_id)
    assert "main has moved on" in caught.value.message
