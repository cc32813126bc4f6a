"""Merges, updates and undos after the things that people do with plain git, or with jj."""

import subprocess
from pathlib import Path

import pytest

from tests.support.jobless import add_submodule
from tests.support.tools import require
from tests.support.world import refused


def paths(world, job):
    return [file.path for file in world.api.review_job(job.id).files]


def update(world, job, command="true"):
    world.api.follow_up_job(job.id, command, update=True)
    job = world.wait(job.id)
    assert job.status == "completed", job.error
    return job


@pytest.mark.parametrize("by", ["update", "the agent"])
def test_an_included_file_that_the_target_gains_stays(world, by):
    world.commit({".gitignore": "local.cfg\n", ".worktreeinclude": "local.cfg\n"})
    world.write({"local.cfg": "mine\n"})
    job = world.run("touch a")
    world.write({"local.cfg": "shared\n"})
    world.git("add", "-f", "local.cfg")
    world.git("commit", "-qm", "Share it")
    command = "true" if by == "update" else "git merge -q main"
    world.api.follow_up_job(job.id, command, update=by == "update")
    job = world.wait(job.id)
    assert (paths(world, job), job.warnings) == (["a"], [])
    assert world.read("local.cfg", job.worktree) == "shared\n"
    world.write({"local.cfg": "edited\n"}, job.worktree)
    world.api.merge_job(job.id)
    assert world.git("show", "main:local.cfg") == "edited"


@pytest.mark.quick
@pytest.mark.parametrize("change", [["-D", "feature"], ["-m", "feature", "renamed"]])
def test_a_target_that_is_gone_is_not_made_again(world, change):
    world.git("switch", "-qc", "feature")
    job = world.run("touch a")
    world.git("switch", "-q", "main")
    world.git("branch", *change)
    with refused("INVALID_ARGUMENT") as caught:
        world.api.merge_job(job.id)
    assert "is gone" in caught.value.message and "into" in caught.value.message
    assert world.git("branch", "--list", "feature") == ""
    world.api.merge_job(job.id, into="main")
    assert (world.repo / "a").exists()


def test_a_target_that_was_asked_for_is_made_once(world):
    job = world.run("touch a", target="new")
    world.api.undo_operation(world.api.merge_job(job.id).operation_id)
    world.api.merge_job(job.id, keep=True)
    world.git("branch", "-D", "new")
    world.write({"b": ""}, job.worktree)
    world.api.review_job(job.id)
    with refused("INVALID_ARGUMENT"):
        world.api.merge_job(job.id)


@pytest.mark.parametrize("fetcher", ["the user", "the job"])
@pytest.mark.parametrize("how", ["rebase", "merge --no-edit"])
def test_what_a_job_takes_from_the_upstream_is_not_its_change(world, fetcher, how):
    origin = world.home / "origin"
    world.git("clone", "-q", ".", origin)
    world.git("remote", "add", "origin", origin)
    world.commit({"theirs": ""}, cwd=origin)
    if fetcher == "the user":
        world.git("fetch", "-q")
    fetch = "git fetch -q" if fetcher == "the job" else "true"
    job = world.run(
        f"touch a; git add a; git commit -qm A; {fetch}; git {how} origin/main; touch b"
    )
    assert paths(world, job) == ["a", "b"]
    world.api.merge_job(job.id)
    assert not (world.repo / "theirs").exists()


@pytest.mark.parametrize("how", ["squash", "merge", "apply", "update"])
def test_built_in_merge_attributes_hold(world, how, edit_line):
    world.commit({"sub/.gitattributes": "log merge=union\n", "sub/log": "start\n"})
    world.commit({".gitattributes": "app.txt -merge\n"})
    appending, editing = world.run("echo job >> sub/log"), world.run("sed -i 1d app.txt")
    edit_line(world, 20, "main")
    world.commit({"sub/log": "start\nmain\n", "app.txt": world.read("app.txt")})
    with refused("MERGE_CONFLICT"):
        world.api.merge_job(editing.id, strategy="squash" if how == "update" else how)
    if how == "update":
        update(world, appending)
    world.api.merge_job(appending.id, strategy="squash" if how == "update" else how)
    assert sorted(world.read("sub/log").split()) == ["job", "main", "start"]


def test_a_union_merge_commits_no_uncommitted_line(world):
    world.commit({".gitattributes": "log merge=union\n", "log": "start\n"})
    world.write({"log": "start\nuncommitted\n"})
    job = world.run("echo job >> log")
    with refused("DEPENDS_ON_UNCOMMITTED"):
        world.api.merge_job(job.id)


def test_an_update_fills_a_new_submodule(world):
    job = world.run("touch a")
    add_submodule(world)
    job = update(world, job, "cat lib/README.md")
    assert (job.summary, paths(world, job), job.warnings) == ("# Example", ["a"], [])


@pytest.mark.parametrize("drop", ["amend", "reset"])
def test_an_update_resolves_a_base_that_the_target_has_dropped(world, drop):
    world.commit({"c": "old\n", "secret": "oops\n"})
    job = world.run("echo new > c")
    if drop == "amend":
        world.git("rm", "-q", "c", "secret")
        world.git("commit", "-q", "--amend", "--allow-empty", "-m", "Nothing")
    else:
        world.git("reset", "-q", "--hard", "HEAD^")
    with refused("MERGE_CONFLICT"):
        world.api.merge_job(job.id)
    job = update(world, job)
    assert not Path(job.worktree, "secret").exists()
    world.api.merge_job(job.id, strategy="merge")
    assert world.read("c") == "new\n" and "oops" not in world.git("log", "-p", "main")


def test_an_update_keeps_the_branch_that_a_job_builds_on(world):
    world.git("switch", "-qc", "feature")
    world.commit({"feature": ""})
    world.git("switch", "-q", "main")
    job = world.run("touch a", base="feature", target="main")
    world.commit({"later": ""})
    assert update(world, job, "ls feature later").files_changed == 1


@pytest.mark.parametrize("first", ["undo", "merge"])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_merge_that_was_reset_away_can_be_made_again(world, first, goes_on):
    job = world.run("touch a")
    operation_id = world.api.merge_job(job.id).operation_id
    world.git("reset", "-q", "--hard", "HEAD^")
    if goes_on:
        world.commit({"later": ""})
    if first == "undo":
        tip = world.git("rev-parse", "main")
        [back] = world.api.undo_operation(operation_id).jobs
        assert (back.review, world.git("rev-parse", "main")) == ("pending", tip)
    world.api.merge_job(job.id)
    assert (world.repo / "a").exists()
    world.assert_nothing_left()


@pytest.mark.parametrize("change", [["commit", "--amend", "-m", "New"], ["branch", "-m", "trunk"]])
def test_a_merge_that_lives_on_is_left_to_git_revert(world, change):
    merged = world.api.merge_job(world.run("touch a").id)
    world.git(*change)
    with refused("CANNOT_UNDO") as caught:
        world.api.undo_operation(merged.operation_id)
    assert caught.value.message.endswith(f"git revert {merged.commit}")
    world.git("revert", "--no-edit", merged.commit)
    assert not (world.repo / "a").exists()


def test_an_apply_on_a_moved_target_can_be_undone_after_gc(world):
    job = world.run("touch a")
    world.commit({"later": ""})
    operation_id = world.api.merge_job(job.id, strategy="apply").operation_id
    world.git("gc", "-q", "--prune=now")
    world.api.undo_operation(operation_id)
    assert world.git("status", "--porcelain") == ""


@pytest.mark.quick
def test_a_job_from_a_detached_head_is_applied_and_undone(world):
    world.git("switch", "-q", "--detach")
    job = world.run("echo job > a")
    assert world.api.review_job(job.id).strategies == ["apply"]
    operation_id = world.api.merge_job(job.id, strategy="apply").operation_id
    assert world.git("status", "--porcelain", "-b") == "## HEAD (no branch)\n?? a"
    world.api.undo_operation(operation_id)
    assert world.git("status", "--porcelain") == ""


@pytest.mark.parametrize("decision", ["discard", "apply", "empty"])
def test_jj_keeps_a_commit_that_has_no_bookmark(world, decision):
    world, program = world, require("jj")
    if world.git("rev-parse", "--show-object-format") != "sha1":
        world.repo = world.make_repo(
            world.root / "old", "--object-format=sha1", "--ref-format=files"
        )

    def jj(*args):
        return subprocess.run([program, *args], cwd=world.repo, check=True, capture_output=True)

    jj("git", "init", "--colocate")
    world.write({"mine": "mine\n"})
    jj("commit", "-m", "Mine")
    job = world.start_held(
        "git branch" if decision == "empty" else "touch a; git add a; git commit -qm A"
    )
    jj("st")
    job = world.release(job)
    assert (job.status, job.warnings) == ("completed", [])
    jj("st")
    if decision == "discard":
        world.api.undo_operation(world.api.discard_job(job.id).operation_id)
        world.api.discard_job(job.id)
    elif decision == "apply":
        world.api.merge_job(job.id, strategy="apply")
    assert (b"A a" in jj("st").stdout) == (decision == "apply")
    assert world.read("mine") == "mine\n" and b"Mine" in jj("log").stdout
    assert world.git("for-each-ref", "refs/sidebranch/heads") == ""


def test_hooks_from_the_config_do_not_run(unconfined_world):
    """Only git 2.54 and newer know them."""
    world = unconfined_world
    for event in ("reference-transaction", "post-index-change", "post-checkout"):
        world.git("config", "--add", "hook.mine.event", event)
    world.git("config", "hook.mine.command", f"touch {world.root}/ran; true")
    world.api.undo_operation(world.api.merge_job(world.run("touch a").id).operation_id)
    assert not (world.root / "ran").exists()
