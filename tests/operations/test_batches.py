"""A batch is one operation: all that are ready land, and one undo takes back all or nothing."""

import pytest

from orchestrator.tasks import task
from tests.support.plans import run_plan, set_line
from tests.support.world import codes, refused


def test_all_that_are_ready_land_with_those_that_build_on_them(world, monkeypatch):
    go, start = world.share_folder() / "go", world.git("rev-parse", "main")
    held = f"test ! -e above -o ! -e deps.txt || until test -e {go}; do sleep 0.05; done"
    run_plan(
        world,
        left={"prompt": set_line(1, "left"), "checks": [held]},
        right=set_line(1, "right"),
        red={"prompt": "touch red", "checks": ["false"]},
        above={"prompt": "touch above", "after": ["left"]},
        deps={"prompt": "touch deps.txt", "setup": "test -e deps.txt || true"},
    )
    for arguments in ({}, {"job_ids": ["left"], "ready": True}):
        with refused("INVALID_ARGUMENT"):
            world.api.merge_jobs(**arguments)
    with monkeypatch.context() as patch:
        patch.setattr(task, "PATIENCE_SECONDS", 0)
        assert world.api.merge_jobs(ready=True).pending
    world.run("touch late", name="late")  # which is not of the batch that was asked for
    go.touch()
    batch = world.api.merge_jobs(ready=True)
    assert [(each.name, codes(each.warnings)) for each in batch.results if each.commit] == [
        ("left", []),
        ("above", []),
        ("deps", ["SETUP_NEEDED"]),
    ]
    assert len(batch.results) == 3

    undone = world.api.undo_operation(batch.operation_id)
    assert undone.description == "Squashed left, above, deps into main"
    assert [job.reasons for job in undone.jobs] == [[], ["waits for left"], []]
    assert codes(undone.warnings) == ["SETUP_NEEDED"]
    assert (world.git("rev-parse", "main"), world.git("status", "-s")) == (start, "")
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(batch.operation_id)


@pytest.mark.parametrize("strategy", ["squash", "apply"])
def test_what_stops_a_part_of_the_undo_stops_all_of_it(world, state_of, strategy):
    world.git("branch", "other")
    elsewhere = {"prompt": "touch c", "target": "other" if strategy == "squash" else "main"}
    jobs = run_plan(world, a=set_line(1, "a"), b="touch b", c=elsewhere)
    world.api.merge_jobs(list(jobs), strategy=strategy)
    merged = world.read("app.txt")
    world.write({"app.txt": merged.replace("a", "mine")})
    before = state_of(world)
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation()
    assert (caught.value.details["paths"], state_of(world)) == (["app.txt"], before)
    world.write({"app.txt": merged})
    assert [job.review for job in world.api.undo_operation().jobs] == ["pending"] * 3
    assert world.git("status", "-s") == world.git("diff", "main", "other") == ""


def test_a_batch_that_plain_git_has_touched(world):
    start = world.git("rev-parse", "main")
    jobs = run_plan(world, a="touch a", b="touch b", c="touch c")
    commits = [each.commit for each in world.api.merge_jobs(list(jobs)).results]
    world.git("update-ref", "refs/remotes/origin/main", commits[0])
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation()
    assert "pushed to origin/main" in caught.value.message
    assert caught.value.message.endswith(" ".join(each[:12] for each in reversed(commits)))
    world.git("update-ref", "-d", "refs/remotes/origin/main")
    world.git("reset", "-q", "--hard", "HEAD~")
    assert [job.name for job in world.api.undo_operation().jobs if job.ready] == ["a", "b", "c"]
    assert world.git("rev-parse", "main") == start
