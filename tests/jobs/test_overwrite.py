"""A person works in the worktree while we reset or remove it."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.jobless import add_submodule
from tests.support.meddling import before_git, saved_versions
from tests.support.world import HOLD, codes, wait_until

pytestmark = pytest.mark.quick


def start_checking(world, command):
    job = world.start(command, checks=[HOLD])
    wait_until(lambda: "\nholding" in world.api.get_job_log(job.id).text)
    return world.job(job.id)


@pytest.mark.parametrize("command", ["touch new", "echo done"])
@pytest.mark.parametrize("act", ["edit", "commit", "stage"])
def test_work_done_while_the_checks_run_stays(either_world, command, act):
    world = either_world
    job = start_checking(world, command)
    world.write({"app.txt": "mine\n"}, job.worktree)
    if act != "edit":
        world.git("add", "app.txt", cwd=job.worktree)
        world.write({"app.txt": world.read("app.txt")}, job.worktree)  # now no file has it
    if act == "commit":
        world.git("commit", "-qm", "Mine", cwd=job.worktree)
    job = world.release_check(job)
    assert job.review == "pending"
    if act == "edit":
        assert (world.read("app.txt", job.worktree), job.checks_passed) == ("mine\n", None)
    else:
        assert world.git("show", ":app.txt", cwd=job.worktree) == "mine"


def test_a_checks_well_known_caches_need_no_warning(world):
    job = world.run("touch a", checks=["mkdir __pycache__; touch __pycache__/a.pyc .coverage"])
    assert (job.warnings, job.files_changed) == ([], 1)
    assert not Path(job.worktree, "__pycache__").exists()


def test_a_second_saved_version_does_not_hide_the_first(world):
    leave = "> litter; git add litter; git commit -qm Left; git checkout -q --detach HEAD~; touch n"
    job = world.run(f"echo 1 {leave}")
    world.api.follow_up_job(job.id, f"echo 2 {leave}")
    assert saved_versions(world, world.wait(job.id), "litter") == ["1", "2"]


def test_a_file_saved_after_the_last_reading_comes_back_with_undo(world, monkeypatch):
    job = world.run("touch a")
    has_run = before_git(
        world, monkeypatch, '*" worktree list "*', f'echo late > "{job.worktree}/late"'
    )
    result = world.api.discard_job(job.id)
    assert has_run.exists() and not os.path.exists(job.worktree)
    world.api.undo_operation(result.operation_id)
    assert world.read("late", job.worktree) == "late\n"


def test_a_file_saved_during_a_merge_keeps_the_job_pending(world, monkeypatch):
    job = world.run("touch a")
    before_git(world, monkeypatch, "*checkout-index*", f'echo late > "{job.worktree}/late"')
    merged = world.api.merge_job(job.id).job
    assert (merged.review, codes(merged.warnings)) == ("pending", ["WORKTREE_KEPT"])
    assert [file.path for file in world.api.review_job(job.id).files] == ["late"]


def test_a_file_saved_during_a_prune_keeps_the_job(world, monkeypatch):
    job = world.run("touch a")
    before_git(world, monkeypatch, '*" worktree list "*', f'echo late > "{job.worktree}/late"')
    result = world.api.prune_jobs(older_than="0s")
    assert (result.jobs, [each.job_id for each in result.kept]) == ([], [job.id])
    assert world.read("late", job.worktree) == "late\n"


def test_an_edit_that_races_an_update_is_named(world, monkeypatch):
    job = world.run("touch a")
    world.commit({"app.txt": "theirs\n"})
    edit = f'echo mine > "{job.worktree}/app.txt"'
    has_run = before_git(world, monkeypatch, "*checkout-index*", edit)
    world.api.follow_up_job(job.id, "true", update=True)
    job = world.wait(job.id)
    assert has_run.exists() and job.status == "completed"
    assert world.read("app.txt", job.worktree) == "theirs\n"
    assert "mine" in saved_versions(world, job, "app.txt")


def test_a_commit_that_races_the_settling_is_named(world, monkeypatch):
    commit = "git commit -qam Mine; git show HEAD~:app.txt > app.txt"
    script = f'cd "{world.state}"/worktrees/my-repo/*; echo mine > app.txt; {commit}'
    before_git(world, monkeypatch, '*" reset --quiet --no-refresh "*', script)
    job = world.run("touch a")
    assert (job.status, job.files_changed) == ("completed", 1)
    assert "mine" in saved_versions(world, job, "app.txt")


def test_an_update_moves_an_ignored_file_out_of_its_way(world):
    world.commit({".gitignore": "out\n"})
    job = world.run("touch a; mkdir out; echo result > out/r")
    world.write({"out": "tracked\n"})
    world.git("add", "-f", "out")
    world.git("commit", "-qm", "Track it")
    world.api.follow_up_job(job.id, "true", update=True)
    job = world.wait(job.id)
    assert world.read("out", job.worktree) == "tracked\n"
    [moved] = world.state.glob("worktrees/_saved/*/*/out/r")
    assert moved.read_text(encoding="utf-8") == "result\n"
    assert any(str(moved.parents[1]) in each.message for each in job.warnings)


def test_what_a_person_stages_beside_a_confined_agent_is_named(confined_world):
    world = confined_world
    job = world.start_held("touch a; git add a")
    world.write({"mine": "staged\n"}, job.worktree)
    world.git("add", "mine", cwd=job.worktree)
    world.write({"mine": "later\n"}, job.worktree)
    assert "staged" in saved_versions(world, world.release(job), "mine")


def test_what_was_written_during_a_setup_that_fails_is_named(world):
    world.commit({".sidebranch.toml": f'setup = "{HOLD}; false"\n'})
    world.cli("trust", "--yes")
    job = world.start("true")
    wait_until(lambda: "\nholding" in world.api.get_job_log(job.id).text)
    [folder] = world.state.glob("worktrees/my-repo/*")
    world.write({"mine": "notes\n", "release": ""}, folder)
    job = world.wait(job.id)
    assert (job.error.code, job.worktree) == ("SETUP_FAILED", None)
    assert saved_versions(world, job, "mine") == ["notes"]


def is_on_disk(world, text):
    """Anywhere in a worktree or beside one."""
    return any(path.is_file() and path.read_bytes() == text for path in world.state.rglob("*"))


def test_a_file_saved_where_an_undo_is_about_to_make_the_worktree(world, monkeypatch):
    job = world.run("touch a")
    operation_id = world.api.merge_job(job.id).operation_id
    save = f'mkdir -p "{job.worktree}"; echo mine > "{job.worktree}/notes"'
    has_run = before_git(world, monkeypatch, "*--create-reflog*", save)
    world.cli("undo", operation_id)
    assert has_run.exists()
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
    job = world.release_check(job)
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
    assert has_run.exists()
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
