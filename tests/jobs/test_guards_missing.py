"""Ways to lose a person's work that no guard closes yet. Each test asserts what should hold."""

import shutil
from pathlib import Path

import pytest

from tests.support.meddling import before_git, saved_versions
from tests.support.site import add_submodule
from tests.support.world import HOLD, wait_until

pytestmark = pytest.mark.xfail(strict=True, raises=AssertionError, reason="the work is lost")


def is_on_disk(world, text):
    """Anywhere in a worktree or beside one."""
    return any(path.is_file() and path.read_bytes() == text for path in world.state.rglob("*"))


def test_a_file_saved_where_an_undo_is_about_to_make_the_worktree(world, monkeypatch):
    job = world.run("touch a")
    operation_id = world.api.merge_job(job.id).operation_id
    save = f'mkdir -p "{job.worktree}"; echo mine > "{job.worktree}/notes"'
    has_run = before_git(world, monkeypatch, "*--create-reflog*", save)
    world.cli("undo", operation_id)
    has_run.stat()  # no assert, which would count as the expected failure
    assert is_on_disk(world, b"mine\n")


def test_an_ignored_file_in_a_submodule_that_an_update_moves(world):
    origin = add_submodule(world)
    world.commit({".gitignore": "out\n"}, cwd=origin)
    world.git("-C", "lib", "pull", "-q")
    world.git("commit", "-qam", "Ignore it")
    job = world.run("touch a")
    world.write({"lib/out/results": "mine\n"}, job.worktree)
    world.commit({".gitignore": "", "out": "tracked\n"}, cwd=origin)
    world.git("-C", "lib", "pull", "-q")
    world.git("commit", "-qam", "Track it")
    world.git("fetch", "-q", str(origin), cwd=Path(job.worktree, "lib"))
    world.api.follow_up_job(job.id, "true", update=True)
    world.wait(job.id)
    assert is_on_disk(world, b"mine\n")


def test_an_edit_during_the_checks_to_a_tracked_file_in_a_caches_folder(world):
    path = "node_modules/patched/index.js"
    world.commit({path: "tracked\n"})
    job = world.start("true", checks=[HOLD])
    wait_until(lambda: "\nholding" in world.api.get_job_log(job.id).text)
    job = world.job(job.id)
    world.write({path: "mine\n"}, job.worktree)
    job = world.release(job)
    assert is_on_disk(world, b"mine\n") or "mine" in saved_versions(world, job, path)


def test_an_edit_to_an_included_file_as_an_update_replaces_it(world, monkeypatch):
    world.commit({".gitignore": "local.cfg\n", ".worktreeinclude": "local.cfg\n"})
    world.write({"local.cfg": "copied\n"})
    job = world.run("touch a")
    world.commit({".gitignore": "", "local.cfg": "shared\n"})
    wait_until(lambda: not world.processes())
    edit = f'echo mine > "{job.worktree}/local.cfg"'
    has_run = before_git(world, monkeypatch, '*" diff-tree "*--name-only*', edit)
    world.api.follow_up_job(job.id, "true", update=True)
    job = world.wait(job.id)
    has_run.stat()
    assert is_on_disk(world, b"mine\n") or "mine" in saved_versions(world, job, "local.cfg")


def test_an_edit_to_an_included_file_during_a_setup_that_fails(world):
    setup = f'setup = "{HOLD}; false"\n'
    world.commit({".sidebranch.toml": setup, ".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": "copied\n"})
    world.cli("trust", "--yes")
    job = world.start("true")
    wait_until(lambda: "\nholding" in world.api.get_job_log(job.id).text)
    [folder] = world.state.glob("worktrees/my-repo/*")
    world.write({".env": "mine\n", "release": ""}, folder)
    job = world.wait(job.id)
    assert is_on_disk(world, b"mine\n") or any(".env" in each.message for each in job.warnings)


def test_the_detached_commit_of_a_deleted_folder_whose_job_ends_empty(unconfined_world):
    world = unconfined_world
    job = world.start_held()
    world.git("switch", "-q", "--detach", cwd=job.worktree)
    commit = world.commit({"mine": "mine\n"}, cwd=job.worktree)
    shutil.rmtree(job.worktree)
    world.api.kill_job(job.id)
    world.wait(job.id)
    saved_versions(world, job, "mine")
    assert world.git("show", f"{commit}:mine", check=False) == "mine"
