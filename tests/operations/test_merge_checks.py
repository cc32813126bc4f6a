"""Checks run on the exact tree that a merge would commit."""

import pytest

from orchestrator.tasks import task
from tests.support.world import codes, refused, wait_until


def test_jobs_that_break_together_do_not_both_land(either_world, state_of):
    world = either_world
    check = "! test -e a -a -e b || { echo both; false; }"
    one, other = (world.run(f"touch {name}", checks=[check]) for name in "ab")
    world.api.merge_job(one.id)
    before = state_of(world)
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(other.id)
    assert "both" in caught.value.details["checks"][0]["output"]
    assert state_of(world) == before
    skipped = world.api.merge_job(other.id, skip_checks=True)
    assert codes(skipped.job.warnings) == ["CHECKS_SKIPPED"]
    world.assert_nothing_left()


@pytest.mark.quick
def test_a_job_that_needs_an_untracked_helper_can_only_be_applied(world):
    world.write({"helper": ""})
    job = world.run("touch a", checks=["test -e helper"])
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    assert world.api.merge_job(job.id, strategy="apply").job.review == "applied"


def test_checks_run_once_for_a_tree_and_again_after_a_persons_fix(world):
    shared = world.share_folder()
    check = f"echo >> '{shared}/runs'; test -e a"
    world.api.merge_job(world.run("touch b", checks=[f"{check} || true"]).id)
    job = world.run("touch c", checks=[check])
    assert codes(world.api.review_job(job.id).blockers) == ["CHECKS_FAILED"]
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    assert world.read("runs", shared) == "\n" * 2

    world.write({"a": ""}, job.worktree)
    assert world.api.merge_job(job.id).job.checks_passed
    assert world.read("runs", shared) == "\n" * 3


@pytest.fixture
def slow_merge(world, monkeypatch):
    """A job whose merge is pending, until `verdict` holds the check's exit status."""
    verdict = f"'{world.share_folder()}/verdict'"
    check = f"test -e moved || exit 0; until test -s {verdict}; do sleep 0.05; done"
    job = world.run("touch a", checks=[f"{check}; exit $(cat {verdict})"])
    world.commit({"moved": ""})
    monkeypatch.setattr(task, "PATIENCE_SECONDS", 0)
    for _ in range(2):
        assert world.api.merge_job(job.id).pending
    return job


def finish(world, status):
    world.write({"verdict": str(status)}, world.share_folder())
    wait_until(lambda: not world.processes(), "the merge to end")


@pytest.mark.cold
def test_a_slow_merge_lands_without_its_caller(world, slow_merge):
    assert world.api.review_job(slow_merge.id).job.review == "pending"
    finish(world, 0)
    assert (world.repo / "a").exists()
    outcome = world.api.merge_job(slow_merge.id)
    assert (outcome.commit, outcome.pending) == (world.git("rev-parse", "main"), False)
    world.assert_nothing_left()


def test_a_slow_failure_is_told_once_and_then_tried_again(world, slow_merge):
    finish(world, 1)
    with refused("CHECKS_FAILED"):
        world.api.merge_job(slow_merge.id)
    world.write({"verdict": "0"}, world.share_folder())
    wait_until(lambda: world.api.merge_job(slow_merge.id).commit)


@pytest.mark.parametrize("meanwhile", ["edited", "discarded"])
def test_a_job_that_changes_during_its_checks_does_not_land(world, slow_merge, meanwhile):
    if meanwhile == "edited":
        world.write({"unreviewed": ""}, slow_merge.worktree)
    else:
        world.api.discard_job(slow_merge.id)
    finish(world, 0)
    assert world.git("log", "-1", "--format=%s") == "Change"
