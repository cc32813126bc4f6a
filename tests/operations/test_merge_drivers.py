"""A merge driver decides, as it does for `git merge`."""

import pytest

from tests.support.commands import follow_up
from tests.support.world import codes, refused


def diverge(world, driver, command="", attributes=".gitattributes"):
    """Return a job that changed the first line of app.txt, whose last line main has changed."""
    world.write({attributes: "app.txt merge=mine\n"})
    if attributes == ".gitattributes":
        world.commit({attributes: world.read(attributes)})
    world.git("config", "merge.mine.driver", driver)
    job = world.run(f"sed -i 1s/.*/job/ app.txt; {command}")
    world.commit({"app.txt": world.read("app.txt") + "main\n"})
    return job


@pytest.mark.parametrize("strategy", ["squash", "merge", "apply"])
def test_a_driver_keeps_the_targets_file(world, strategy):
    job, before = diverge(world, "true", "touch a"), world.read("app.txt")
    world.api.merge_job(job.id, strategy=strategy)
    assert world.read("app.txt") == before and (world.repo / "a").exists()


def test_a_driver_that_fails_is_a_conflict_in_a_merge_and_a_forecast(world):
    job = diverge(world, "exit 1")
    assert codes(world.api.review_job(job.id).blockers) == ["MERGE_CONFLICT"]
    with refused("MERGE_CONFLICT"):
        world.api.merge_job(job.id)
    one, other = (world.run(f"sed -i {line}d app.txt") for line in (5, 15))
    assert other.id in [each.job_id for each in world.api.review_job(one.id).conflicts_with]


@pytest.mark.parametrize("attributes", [".gitattributes", ".git/info/attributes"])
def test_a_driver_is_the_users_script_also_in_an_update(world, attributes):
    world.commit({"tools/merge.sh": '. deps/words; echo "$word" > "$1"', ".gitignore": "deps"})
    world.write({"deps/words": "word=users"})
    job = diverge(world, "sh tools/merge.sh %A", "echo 'exit 0' > tools/merge.sh", attributes)
    job = follow_up(world, job, None, update=True)
    assert world.read("app.txt", job.worktree) == "users\n"


def test_a_driver_that_is_not_configured_merges_text(world):
    job = diverge(world, "false")
    world.git("config", "--remove-section", "merge.mine")
    world.api.merge_job(job.id)
    assert world.read("app.txt").split()[::20] == ["job", "main"]


def test_no_driver_takes_a_line_out_of_a_jobs_own_change(world):
    world.write({".git/info/attributes": "app.txt merge=mine\n"})
    world.git("config", "merge.mine.driver", "true")
    world.write({"app.txt": world.read("app.txt") + "uncommitted\n"})
    diff = world.api.get_job_diff(world.run("sed -i 1s/.*/job/ app.txt").id).diff
    assert "+job" in diff and "uncommitted" not in diff
