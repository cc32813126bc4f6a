"""Resetting a worktree and settling its job, with a person who acts just before a step."""

import os
import shutil
from pathlib import Path

import pytest

from orchestrator.jobs import overwrite
from orchestrator.jobs.settings import Settings
from orchestrator.runs import settle
from orchestrator.runs import settle as rewrite
from orchestrator.runs.run_context import JobEvents, RunContext
from orchestrator.service import Service
from sandbox.git.repository import Repository
from tests.support.meddling import before, saved_versions


def running(world, job):
    """What the job's runner would have, so that its steps can be taken in this process."""
    context = Service(world.repo, "cli").context()
    return RunContext(context.store.get(job.id), context.home, Settings(), JobEvents())


def commit_on_branch(world, job):
    """As from another checkout."""
    commit = world.git("commit-tree", "-p", job.branch, "-m", "Mine", f"{job.branch}^{{tree}}")
    world.git("update-ref", f"refs/heads/{job.branch}", commit)
    return commit


@pytest.mark.quick
@pytest.mark.parametrize("moment", ["before the reset", "as the file leaves"])
def test_an_edit_to_a_file_that_a_reset_replaces_is_named(world, monkeypatch, moment):
    job = world.run("echo job > app.txt")
    run, path = running(world, job), Path(job.worktree, "app.txt")
    run.seen = run.workspace.look()

    def edit():
        world.write({path: "mine\n"})

    if moment == "before the reset":
        edit()
    else:
        before(monkeypatch, os, "rename", edit, lambda source, _: source == path)
    rewrite.move_branch(run, files=job.base_commit)
    assert world.read(path) == world.read("app.txt")
    assert saved_versions(world, run.job, "app.txt") == ["mine"]


@pytest.mark.parametrize("act", ["stages", "commits detached", "commits elsewhere"])
def test_what_a_person_does_just_before_the_branch_moves_is_named(world, monkeypatch, act):
    job = world.run("touch a")
    run, folder = running(world, job), job.worktree
    world.write({"mine": "mine\n"}, folder)
    world.git("add", "mine", cwd=folder)
    commit = world.git(
        "commit-tree", "-p", "HEAD", "-m", "Mine", world.git("write-tree", cwd=folder)
    )
    world.git("reset", "-q", cwd=folder)
    command = {
        "stages": ["add", "mine"],
        "commits detached": ["update-ref", "--no-deref", "HEAD", commit],
        "commits elsewhere": ["update-ref", f"refs/heads/{job.branch}", commit],
    }[act]
    before(monkeypatch, overwrite, "attach", lambda: world.git(*command, cwd=folder))
    rewrite.move_branch(run)
    assert "mine" in saved_versions(world, run.job, "mine")


def test_the_files_and_the_index_that_a_reset_replaces_are_pinned(world):
    job = world.run("touch a")
    blobs = []
    for text in ("staged\n", "edited\n"):
        world.git("add", "app.txt", cwd=job.worktree)
        world.write({"app.txt": text}, job.worktree)
        blobs.append(world.git("hash-object", "app.txt", cwd=job.worktree))
    rewrite.move_branch(running(world, job), files=job.head_commit)
    world.git("gc", "-q", "--prune=now")
    assert [world.git("cat-file", "blob", blob) for blob in blobs] == ["staged", "edited"]


def test_an_ignored_file_where_a_reset_writes_is_moved_aside(world):
    world.commit({".gitignore": "out\n"})
    job = world.run("touch a; echo result > out")
    run = running(world, job)
    rewrite.move_branch(run, files=world.commit({".gitignore": "", "out": "tracked\n"}))
    [moved] = run.workspace.saved.glob("*/out")
    assert (world.read(moved), world.read("out", job.worktree)) == ("result\n", "tracked\n")


def test_a_reset_that_is_cut_short_is_finished_from_the_record(world, monkeypatch):
    job = world.run("touch a")
    run, stored = running(world, job), []
    run.events.checkpoint = lambda record: stored.append(record.model_copy(deep=True))

    def die():
        raise KeyboardInterrupt

    before(monkeypatch, overwrite, "switch_checkout", die)
    with pytest.raises(KeyboardInterrupt):
        rewrite.move_branch(run, files=job.base_commit)
    assert [each.run.due_tree for each in stored] == [world.git("rev-parse", "main^{tree}")]


@pytest.mark.quick
@pytest.mark.parametrize("moment", ["before it is read", "before it is deleted"])
def test_a_commit_on_the_branch_of_an_empty_job_keeps_it(world, monkeypatch, moment):
    world.commit({".gitignore": "out\n"})
    job = world.run("touch out")
    shutil.rmtree(job.worktree)
    run, commits = running(world, job), []
    run.job.has_worktree = False

    def commit():
        commits.append(commit_on_branch(world, job))

    if moment == "before it is read":
        commit()
    else:
        before(monkeypatch, Repository, "swap_ref", commit)
    assert (settle.decide_review(run), run.job.has_branch) == ("pending", True)
    assert [world.git("rev-parse", job.branch)] == commits


def test_a_worktree_that_was_not_read_is_not_empty(world):
    world.commit({".gitignore": "out\n"})
    job = world.run("touch out")
    Path(job.worktree, "out").rename(Path(job.worktree, "mine"))
    run = running(world, job)
    run.job.made_ignored = []
    assert settle.decide_review(run) == "pending"
    assert Path(job.worktree, "mine").exists()


def test_a_branch_that_the_agent_left_is_named(unconfined_world):
    world = unconfined_world
    job = world.run("echo left > a; git add a; git commit -qm A; git switch -q --detach HEAD~")
    assert (job.review, job.files_changed) == ("pending", 0)
    assert saved_versions(world, job, "a") == ["left"]


def test_a_runs_work_is_pinned_before_it_is_on_record(world):
    job = world.run("touch a")
    run, pinned = running(world, job), {}
    world.write({"b": ""}, job.worktree)

    def checkpoint(record):
        pinned[record.lineage.head] = record.lineage.head in world.read(
            f".git/sidebranch/pins/{job.id}"
        )

    run.events.checkpoint = checkpoint
    settle.commit_work(run)
    assert pinned == {run.job.lineage.head: True}
