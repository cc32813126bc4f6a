"""Every outcome is listed until a caller has been told of it."""

import pytest

from tests.cli.support import as_json
from tests.support.world import wait_until

pytestmark = pytest.mark.quick


def listed(world):
    return {job.id for job in world.api.find_jobs().jobs}


@pytest.fixture
def unseen(world):
    jobs = [world.start("exit 3"), world.start("echo 42")]
    wait_until(lambda: not world.processes())
    return jobs


def test_an_outcome_is_listed_until_it_is_told(world, unseen):
    failed, answered = unseen
    world.api.prune_jobs()
    world.api.get_job_diff(failed.id)
    assert listed(world) == {failed.id, answered.id} and answered.id in world.cli("list").stdout
    world.cli("show", answered.id)
    assert listed(world) == {failed.id}
    world.api.discard_job(failed.id)
    assert listed(world) == set()


def test_a_wait_with_no_ids_tells_each_outcome_once(world, unseen):
    jobs = as_json(world, "wait", status=1)["jobs"]
    assert [(job["status"], job["summary"]) for job in jobs] == [
        ("failed", None),
        ("completed", "42"),
    ]
    assert world.api.await_jobs().jobs == []
    world.api.follow_up_job(unseen[1].id, "echo 43")
    wait_until(lambda: not world.processes())
    assert [job.summary for job in world.api.await_jobs().jobs] == ["43"]


def test_an_unseen_job_does_not_make_a_name_ambiguous(world):
    world.start("true", name="same")
    wait_until(lambda: not world.processes())
    job = world.run("touch a", name="same")
    assert world.api.merge_job("same").job.id == job.id
