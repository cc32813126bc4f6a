"""A person acts between every two steps of each method, and loses nothing by it.

A scene sets up a world, and returns the call, and whether the steps are those of its runner.
"""

import pytest

from tests.proofs.faults import faults_in
from tests.proofs.person import Person
from tests.proofs.scenes import JOB, all_jobs, edited_job, give_user_work

# It changes, deletes and adds a file, and all of that is taken back.
LITTERING_CHECK = "sed -i 's/^6$/check/' app.txt; mv docs/new.txt docs/moved.txt; echo x >> own.txt"


def start(world):
    return "start_job", {"prompt": JOB, "agent": "shell"}, False


def run_check_and_settle(world):
    """The job itself destroys nothing that the person writes."""
    command = JOB.replace("rm README.md", "git commit -qm Work app.txt")
    return "start_job", {"prompt": command, "agent": "shell", "checks": [LITTERING_CHECK]}, True


def settle_empty(world):
    return "start_job", {"prompt": "echo nothing", "agent": "shell"}, True


def follow_up(world):
    job = edited_job(world)
    app = world.read("app.txt").replace("\n6\n", "\nlater\n")
    world.commit({"app.txt": app, "later/more.txt": "more\n"})
    return "follow_up_job", {"job_id": job.id, "prompt": "echo done", "update": True}, True


def merge(world):
    return "merge_job", {"job_id": edited_job(world).id}, False


def queue(world):
    jobs = [edited_job(world), edited_job(world, "touch other.txt")]
    return "merge_jobs", {"job_ids": [job.id for job in jobs]}, False


def discard(world):
    return "discard_job", {"job_id": edited_job(world).id}, False


def prune(world):
    by_hand = world.run("echo merged > merged.txt")
    edited_job(world)
    world.commit({"merged.txt": world.read("merged.txt", by_hand.worktree)})
    return "prune_jobs", {"older_than": "0s"}, False


def undo_merge(world):
    merged = world.api.merge_job(edited_job(world).id)
    return "undo_operation", {"operation_id": merged.operation_id}, False


def undo_discard(world):
    discarded = world.api.discard_job(edited_job(world).id)
    return "undo_operation", {"operation_id": discarded.operation_id}, False


SCENES = [
    *(start, run_check_and_settle, settle_empty, follow_up),
    *(merge, queue, discard, prune, undo_merge, undo_discard),
]


pytestmark = [pytest.mark.timeout(1800), pytest.mark.parametrize("act", ["save", "commit"])]


def replay(world, notes, scene, act, every):
    give_user_work(world)
    method, arguments, in_runner = scene(world)
    known = [job.id for job in all_jobs(world)]
    person = Person(world)
    with faults_in(world, notes) as run:
        for _ in run.interleave(
            method, arguments, getattr(person, act), in_runner=in_runner, every=every
        ):
            jobs = [world.job(each) for each in known] or all_jobs(world)
            assert "INTERNAL_ERROR" not in str([(job.error, job.warnings) for job in jobs])
            assert {"staged", "unstaged"} <= set(world.read("app.txt").split())
            assert world.read("notes.txt") == "untracked\n"
            person.assert_nothing_lost(jobs)


@pytest.mark.parametrize("scene", SCENES)
def test_what_a_person_does_meanwhile_is_kept(unconfined_world, tmp_path, scene, act):
    replay(unconfined_world, tmp_path, scene, act, every=30)


@pytest.mark.parametrize("scene", SCENES)
def test_the_same_confined(confined_world, tmp_path, scene, act):
    replay(confined_world, tmp_path, scene, act, every=200)
