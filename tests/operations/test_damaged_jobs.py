"""Whatever has happened to a job's repository, it can be listed, shown and discarded."""

import gc
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest

from orchestrator import Orchestrator
from tests.support.meddling import REAL_GIT, as_plain_user
from tests.support.world import codes, refused, wait_until


def delete(world, job):
    shutil.rmtree(world.repo)


def clone_again(world, job):
    world.git("clone", "-q", "--no-local", "--single-branch", ".", world.root / "copy")
    shutil.rmtree(world.repo)
    (world.root / "copy").rename(world.repo)


def forget_worktree(world, job):
    shutil.rmtree(world.repo / ".git/worktrees")


def break_index(world, job):
    [index] = world.repo.glob(".git/worktrees/*/index")
    index.write_bytes(b"garbage" * 20)


def delete_objects(world, job):
    os.unlink(world.repo / ".git/objects" / job.head_commit[:2] / job.head_commit[2:])
    shutil.rmtree(world.repo / ".git/objects/pack")


@pytest.mark.quick
@pytest.mark.parametrize(
    "harm", [delete, clone_again, forget_worktree, break_index, delete_objects]
)
def test_a_damaged_job_is_shown_and_discarded_with_its_files(either_world, harm):
    world = either_world
    job = world.run("echo work > a")
    harm(world, job)
    api = Orchestrator(world.root)
    assert [each.id for each in api.find_jobs(all_repos=True).jobs] == [job.id]
    [blocker] = api.review_job(job.id).blockers
    assert "can't be read" in blocker.message and "discard_job" in blocker.message

    result = api.discard_job(job.id)
    assert (result.job.review, api.find_jobs(all_repos=True).jobs) == ("discarded", [])
    [kept] = world.state.glob("worktrees/_saved/*/*/files")
    assert str(kept) in result.job.warnings[-1].message and world.read("a", kept) == "work\n"
    assert api.review_job(job.id).job.review == "discarded"

    api.undo_operation(result.operation_id)
    assert world.read("a", job.worktree) == "work\n"
    assert world.cli("discard", "--purge", job.id, cwd=world.root).returncode == 0
    assert not list(world.state.glob("worktrees/*/*"))


def test_the_kept_folder_of_a_deleted_repository_expires(world, monkeypatch):
    job, other = world.run("touch a"), world.make_repo(world.root / "other")
    shutil.rmtree(world.repo)
    api = Orchestrator(other)
    api.discard_job(job.id)
    api.prune_jobs()
    assert list(world.state.glob("worktrees/_saved/*"))
    monkeypatch.setattr("orchestrator.operations.leftovers.UNDO_PERIOD", timedelta(0))
    api.prune_jobs()
    assert not list(world.state.glob("worktrees/_saved/*"))


def test_a_job_whose_repository_goes_while_it_runs_is_discarded(either_world):
    world = either_world
    job = world.start_held("echo work > a")
    shutil.rmtree(world.repo)
    assert Orchestrator(world.root).discard_job(job.id).job.review == "discarded"
    assert list(world.state.glob("worktrees/_saved/*/*/files/a"))


def test_collecting_another_branch_does_not_affect_a_job(either_world):
    world = either_world
    world.git("switch", "-qc", "other")
    world.commit({"other": ""})
    world.git("tag", "-am", "Tag", "v1")
    world.git("switch", "-q", "main")
    job = world.start_held("touch a; git add a; git commit -qm Mine")
    world.git("branch", "-D", "other")
    world.git("tag", "-d", "v1")
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "-q", "--prune=now")
    job = world.release(job)
    assert (job.status, job.warnings) == ("completed", [])
    assert world.git("log", "-1", "--format=%s", job.branch) == "Mine"


@pytest.mark.parametrize("is_told", [True, False], ids=["a caller is there first", "alone"])
def test_a_repository_may_be_renamed_while_a_job_runs(either_world, is_told):
    world = either_world
    job = world.start_held("touch a; git add a; git commit -qm Mine; touch b")
    world.repo = world.repo.rename(world.root / "renamed")
    if is_told:
        world.api.find_jobs()
    world.write({"release": ""}, job.worktree)
    wait_until(lambda: not world.processes())
    review = world.api.review_job(job.id)
    assert [file.path for file in review.files] == ["a", "b"]
    assert review.job.status == "completed" or not is_told
    world.api.merge_job(job.id, allow_incomplete=True)
    assert world.git("ls-files", "a", "b").split() == ["a", "b"]
    world.assert_nothing_left()


BAD_COMMIT = """
bad=$(printf 'tree %s\\nparent %s\\nauthor A <a@b>1 +0000\\ncommitter A <a@b> 1 +0000\\n\\nBad\\n' \
  $(git write-tree) $(git rev-parse HEAD) | git hash-object --literally -t commit -w --stdin)
"""


@pytest.mark.parametrize("ref", ["HEAD", "refs/heads/side", "refs/remotes/origin/side"])
def test_a_commit_that_fails_fsck_costs_no_file(confined_world, ref):
    world = confined_world
    job = world.run(f"{BAD_COMMIT}git update-ref {ref} $bad; echo work > a")
    assert (job.status, job.files_changed) == ("completed", 1)
    assert codes(job.warnings) == ([] if "remotes" in ref else ["WORK_ELSEWHERE"])
    world.git("fsck", "--strict")
    assert world.api.discard_job(job.id).job.review == "discarded"
    world.assert_nothing_left()


def test_a_merge_tree_that_fails_in_silence_is_a_git_failure(world, monkeypatch):
    job = world.run("touch a")
    world.commit({"b": ""})
    shim = 'case "$*" in *merge-tree*) echo no luck >&2; exit 1;; esac'
    world.write({"bin/git": f'#!/bin/sh\n{shim}\nexec {REAL_GIT} "$@"\n'}, world.root)
    (world.root / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{world.root}/bin:{os.environ['PATH']}")
    for call in (world.api.review_job, world.api.merge_job):
        with refused("GIT_FAILED") as caught:
            call(job.id)
        assert "no luck" in caught.value.message


@pytest.mark.parametrize(("prefix", "taken"), [("sidebranch/", "sidebranch"), ("me/ai/", "me")])
def test_a_job_gets_a_branch_name_that_is_free(world, prefix, taken):
    world.configure(f'branch_prefix = "{prefix}"\n')
    world.git("branch", taken)
    job = world.run("touch a")
    assert job.branch.startswith(prefix.replace("/", "-")) and job.files_changed == 1
    world.api.merge_job(job.id)
    assert world.git("branch", "--format=%(refname:short)").split() == ["main", taken]


def test_storage_faults_name_their_own_cause(world, monkeypatch):
    world.api.find_jobs()
    monkeypatch.setenv("SIDEBRANCH_HOME", str(world.config))
    assert "A file is where a folder is needed" in world.cli("list").stderr
    world.write({"broken/sidebranch.db": "no database " * 100}, world.root)
    monkeypatch.setenv("SIDEBRANCH_HOME", str(world.root / "broken"))
    assert "Move sidebranch.db" in world.cli("list").stderr


def test_a_purge_leaves_no_text_in_the_state_folder(world, monkeypatch):
    monkeypatch.setenv("MCP_LOG_FULL_TEXT", "1")
    secret = "printf 'hush%s' 4711"
    jobs = [
        world.run(f"touch a; {secret} >&2; exit 1", name="one"),
        world.run("touch a", checks=[f"{secret}; false"], name="two"),
        world.run("echo hush4711; touch a", name="three"),
    ]
    api = world.api
    api.find_jobs()  # a server's connection stays open, and keeps the write-ahead log
    for job in jobs:
        assert "hush4711" not in world.cli("discard", "--purge", "--json", job.id).stdout
        assert "hush4711" not in world.cli("show", "--json", job.id).stdout
    found = subprocess.run(["grep", "-rl", "hush4711", world.state], capture_output=True)
    assert found.stdout == b""


def test_a_purge_takes_read_only_folders(world):
    command = "touch a; cd $TMPDIR; mkdir ro; touch ro/f; chmod 555 ro"
    job = as_plain_user(world, "run", "--agent=shell", command)["job"]
    assert not (world.state / "data" / job["id"] / "tmp").exists()
    as_plain_user(world, "discard", "--purge", job["id"])
    assert not (world.state / "data" / job["id"]).exists()


def test_a_thread_that_ends_closes_its_connection(world):

    api, counts = world.api, []
    gc.disable()
    try:
        for _ in range(10):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(api.find_jobs).result()
            files = psutil.Process().open_files()
            counts.append(sum(each.path.startswith(str(world.state)) for each in files))
    finally:
        gc.enable()
    assert counts[-1] <= counts[0]
