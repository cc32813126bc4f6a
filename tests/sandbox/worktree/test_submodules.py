import shutil

import pytest

from sandbox.confinement.policy import Policy
from sandbox.git.repository import find_checkout
from sandbox.worktree.capture import capture
from sandbox.worktree.create import attach
from sandbox.worktree.removed import move_aside, move_back
from sandbox.worktree.submodules import repair_pointers
from sandbox.worktree.write_files import switch_checkout, write_missing
from tests.support.jobless import add_submodule, files_under

COMMIT_INSIDE = "cd lib; echo 1 > mine; git add mine; git commit -qm Inside; cd .."


def remove_and_restore(jobless):
    worktree, kept, found = jobless.worktree, jobless.root / "_saved/job/1", jobless.gather()
    move_aside(worktree, kept, lambda: True)
    move_back(worktree, kept, found.head, jobless.source)
    write_missing(worktree, found.tree, None)
    repair_pointers(worktree.checkout)


def test_submodules_are_checked_out_without_their_origin(world, jobless):
    inner = add_submodule(world, "inner", world.make_repo(world.root / "lib-origin"))
    for origin in (add_submodule(world), inner):
        shutil.rmtree(origin)
    before = files_under(world.repo / ".git/modules"), world.read(".git/config")
    jobless.create()
    gathered = jobless.settle(
        'test -f lib/inner/app.txt; test -z "$(git status -s)"; git -C lib log'
    )
    assert (jobless.changes(gathered.tree), gathered.dirty_submodules) == ({}, [])
    assert jobless.settle("echo 1 >> lib/inner/app.txt").dirty_submodules == ["lib"]
    remove_and_restore(jobless)
    assert world.read("lib/inner/app.txt", jobless.path).endswith("20\n1\n")
    assert (files_under(world.repo / ".git/modules"), world.read(".git/config")) == before


@pytest.mark.parametrize("then", ["true", "git commit -qam Outside"], ids=["alone", "recorded"])
def test_work_in_a_submodule_survives_removal_and_no_gitlink_dangles(world, jobless, then):
    add_submodule(world)
    jobless.create()
    gathered = jobless.settle(f"{COMMIT_INSIDE}; {then}; echo 2 > lib/loose; rm lib/README.md")
    assert (jobless.changes(gathered.tree), gathered.dirty_submodules) == ({}, ["lib"])
    remove_and_restore(jobless)
    assert jobless.git("-C", "lib", "log", "-1", "--format=%s") == "Inside"
    assert jobless.git("-C", "lib", "status", "-s") == " D README.md\n?? loose"


def test_a_stash_in_a_submodule_counts_as_work(world, jobless):
    add_submodule(world)
    jobless.create()
    assert jobless.settle("cd lib; echo 1 > app.txt; git stash -q").dirty_submodules == ["lib"]


def test_work_that_was_taken_back_is_not_restored(world, jobless):
    add_submodule(world)
    jobless.create()
    jobless.settle("echo 1 > lib/loose")
    assert jobless.settle("rm lib/loose").dirty_submodules == []
    remove_and_restore(jobless)
    assert not (jobless.path / "lib/loose").exists()


def test_a_move_to_a_published_commit_is_a_change(world, jobless):
    newer = world.commit({"newer": "1"}, cwd=add_submodule(world))
    world.git("-C", "lib", "fetch", "-q")
    jobless.create()
    gathered = jobless.settle("git -C lib checkout -q origin/main")
    assert gathered.dirty_submodules == []
    assert world.git("rev-parse", f"{gathered.tree}:lib") == newer


def test_a_submodule_follows_the_files(world, jobless):
    newer = world.commit({"newer": "1"}, cwd=add_submodule(world))
    worktree = jobless.create()
    world.git("-C", "lib", "pull", "-q")
    world.git("commit", "-qam", "Update")
    commit = world.git("rev-parse", "HEAD")
    switch_checkout(worktree.checkout, jobless.base, commit, jobless.confinement)
    attach(worktree, "job", commit)
    assert jobless.git("-C", "lib", "rev-parse", "HEAD") == newer
    assert jobless.git("status", "-s") == ""
    assert [jobless.gather().tree] == jobless.repository.trees(commit)


def test_a_submodule_can_be_removed(world, jobless):
    add_submodule(world)
    jobless.create()
    gathered = jobless.settle(
        "git rm -q --cached lib; git rm -q .gitmodules; find lib -mindepth 1 ! -name .git -delete"
    )
    assert jobless.changes(gathered.tree) == {".gitmodules": "D", "lib": "D"}


def test_files_in_a_submodule_that_the_user_lacks_are_saved(world, jobless):
    add_submodule(world)
    world.git("clone", "-q", world.repo, world.root / "clone")
    jobless.create(world.root / "clone")
    assert jobless.settle("true").dirty_submodules == []
    gathered = jobless.settle("echo 1 > lib/mine")
    assert (jobless.changes(gathered.tree), gathered.dirty_submodules) == ({}, ["lib"])
    remove_and_restore(jobless)
    assert world.read("lib/mine", jobless.path) == "1\n"


@pytest.mark.parametrize("inside", ["true", COMMIT_INSIDE], ids=["as cloned", "with a commit"])
def test_a_submodule_that_the_agent_adds_outlives_the_run(world, jobless, inside):
    origin = world.make_repo(world.home / "origin")
    jobless.create()
    gathered = jobless.settle(
        f"git -c protocol.file.allow=always submodule add -q {origin} lib; {inside}; git add lib"
    )
    assert jobless.changes(gathered.tree) == {".gitmodules": "A", "lib": "A"}
    assert world.git("rev-parse", f"{gathered.tree}:lib") == world.git("rev-parse", "@", cwd=origin)
    assert gathered.dirty_submodules == ([] if inside == "true" else ["lib"])
    assert jobless.git("-C", "lib", "status", "-s") == ""
    assert jobless.git("-C", "lib", "remote", "get-url", "origin") == str(origin)


def test_a_confined_run_can_not_set_a_submodules_config(world, confined_jobless):
    add_submodule(world)
    confined_jobless.create()
    confined_jobless.settle("git -C lib config core.fsmonitor planted; ! echo 1 > lib/.git")
    assert "planted" not in confined_jobless.git("-C", "lib", "config", "--list")


def test_capture_names_a_submodule_with_edits(world):
    add_submodule(world)
    world.write({"lib/app.txt": "edited"})
    snapshot = capture(find_checkout(world.repo), Policy())
    assert snapshot == (world.git("rev-parse", "HEAD^{tree}"), ["lib"])


@pytest.mark.parametrize("work", ["an edit", "a commit"])
def test_a_submodule_that_holds_work_does_not_follow(world, plain_jobless, work):
    jobless = plain_jobless
    world.commit({"app.txt": "newer\n"}, cwd=add_submodule(world))
    worktree = jobless.create()
    world.git("-C", "lib", "pull", "-q")
    world.git("commit", "-qam", "Update")
    (world.write if work == "an edit" else world.commit)(
        {"app.txt": "mine\n"}, cwd=jobless.path / "lib"
    )
    switch_checkout(worktree.checkout, jobless.base, world.git("rev-parse", "HEAD"), None)
    assert world.read("lib/app.txt", jobless.path) == "mine\n"
