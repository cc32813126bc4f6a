"""Giving a settled job another turn."""

import shutil

import pytest

from tests.proofs.observing import pinned_text
from tests.support.world import refused


def follow_up(world, job, prompt, **arguments):
    world.api.follow_up_job(job.id, prompt, **arguments)
    return world.wait(job.id)


def paths(world, job):
    return [file.path for file in world.api.review_job(job.id).files]


@pytest.mark.quick
@pytest.mark.parametrize("first", ["touch a", "touch a; false", "true"])
def test_it_goes_on_in_the_same_worktree_with_the_users_uncommitted_work(either_world, first):
    world = either_world
    world.write({"plan.md": "the plan\n"})
    job = world.run(f"pwd; {first}")
    again = follow_up(world, job, "pwd; touch a; cp plan.md b")
    assert (again.status, again.error, again.summary) == ("completed", None, job.summary)
    assert world.git("diff", "--name-only", "main", again.branch) == "a\nb"


def test_it_keeps_a_persons_edits_and_commits(either_world):
    world = either_world
    job = world.run("touch a")
    world.commit({"committed.txt": "1\n"}, "By hand", cwd=job.worktree)
    world.write({"edited.txt": "2\n"}, cwd=job.worktree)
    job = follow_up(world, job, "cat committed.txt edited.txt")
    assert (job.summary, paths(world, job)) == ("1\n2", ["a", "committed.txt", "edited.txt"])


def test_it_keeps_an_edit_made_while_it_was_queued(world):
    world.configure("max_running = 1")
    job, other = world.run("touch a"), world.start_held()
    world.api.follow_up_job(job.id, "touch c")
    world.write({"b": "by hand\n"}, cwd=job.worktree)
    world.release(other)
    assert paths(world, world.wait(job.id)) == ["a", "b", "c"]


def test_it_remakes_a_worktree_that_was_deleted(world):
    job = world.run("echo 1 > a")
    shutil.rmtree(job.worktree)
    again = follow_up(world, job, "cat a")
    assert (again.summary, again.worktree) == ("1", job.worktree)


def test_after_a_merge_only_what_is_new_lands(world):
    job = world.run("sed -i 's/^5$/five/' app.txt")
    world.api.merge_job(job.id)
    assert follow_up(world, job, "echo nothing").review == "merged"
    job = follow_up(world, job, "sed -i 's/^five$/FIVE/' app.txt")
    assert (job.review, job.insertions, job.deletions) == ("pending", 1, 1)
    world.api.merge_job(job.id)
    assert world.git("show", "--format=", "-U0").splitlines()[-2:] == ["-five", "+FIVE"]
    world.assert_nothing_left()


def test_update_hands_conflicts_to_the_agent(either_world):
    world = either_world
    job = world.run("echo job > README.md")
    world.commit({"README.md": "user\n", "later.txt": "later\n"})
    with refused("MERGE_CONFLICT"):
        world.api.merge_job(job.id)
    job = follow_up(world, job, "cat later.txt; grep -c '^<<<<<<<' README.md", update=True)
    assert job.summary == "later\n1"
    with refused("MERGE_CONFLICT"):
        world.api.merge_job(job.id)
    job = follow_up(world, job, "echo both > README.md")
    assert paths(world, job) == ["README.md"]
    world.api.merge_job(job.id)
    assert world.read("README.md") == "both\n"


def test_an_agent_that_cannot_resume_gets_a_recap(world):
    world.configure('[agents.echo]\ncommand = ["sh", "-c", "cp $0 seen; echo Ok", "{prompt_file}"]')
    job = follow_up(world, world.run("Paint it", agent="echo"), "Now in blue")
    seen = world.read("seen", job.worktree)
    assert "> Paint it\n\nYou answered:\n> Ok" in seen
    assert seen.endswith("\n\nNow in blue")


def test_a_running_or_discarded_job_is_refused(world):
    job = world.start_held("touch a")
    with refused("JOB_RUNNING"):
        world.api.follow_up_job(job.id, "true")
    world.api.discard_job(job.id)
    with refused("INVALID_ARGUMENT"):
        world.api.follow_up_job(job.id, "true")


def test_a_merged_job_whose_follow_up_never_began_stays_merged(world):
    world.configure("max_running = 1")
    job = world.run("echo one > one")
    world.api.merge_job(job.id)
    world.start_held()
    world.api.follow_up_job(job.id, "echo two > two")
    killed = world.api.kill_job(job.id).job
    assert (killed.review, killed.files_changed) == ("merged", 0)


def test_a_version_that_was_only_staged_stays_reachable(either_world):
    world = either_world
    job = world.run("echo by the agent > a; git add a; echo later > a")
    world.write({"b": "by a person\n"}, job.worktree)
    world.git("add", "b", cwd=job.worktree)
    world.write({"b": "later\n"}, job.worktree)
    world.api.follow_up_job(job.id, "true")
    world.wait(job.id)
    assert all(text in pinned_text(world) for text in ("by the agent\n", "by a person\n"))
