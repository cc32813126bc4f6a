"""The same set-ups, from the start of a job to its merge, discard or undo."""

import os
import shutil
from pathlib import Path

import pytest

from orchestrator.checkouts.reuse import LARGE_FILES
from tests.support.jobless import ODD_NAMES, add_submodule, files_under
from tests.support.tools import require
from tests.support.world import codes, wait_until


def merged_changes(world, job):
    assert job.status == "completed", job.error
    before = world.git("rev-parse", "HEAD")
    world.api.merge_job(job.id)
    assert world.git("status", "-s") == ""
    fields = world.git("diff", "-z", "--name-status", "--no-renames", before).split("\0")
    return dict(zip(fields[1::2], fields[::2], strict=False))


def test_a_job_leaves_the_users_git_files_alone(either_world):
    world = either_world
    world.write({"plan.md": "the plan", "app.txt": "staged"})
    world.git("add", "app.txt")
    names = ("config", "index", "info/exclude")
    before = [(world.repo / ".git" / name).read_bytes() for name in names]
    hooks = files_under(world.repo / ".git/hooks")
    job = world.run("cat plan.md app.txt > new; git add new; git commit -qm Mine")
    assert world.git("show", f"{job.branch}:new") == "the planstaged"
    assert world.git("diff", "--name-only", "main", job.branch) == "new"
    assert [(world.repo / ".git" / name).read_bytes() for name in names] == before
    assert files_under(world.repo / ".git/hooks") == hooks
    assert job.warnings == []


@pytest.mark.quick
def test_a_confined_job_can_commit_but_not_reach_the_checkout(confined_world):
    world = confined_world
    before = files_under(world.repo / ".git")["config"], world.git("rev-parse", "main")
    job = world.run(
        f"echo 1 > new; git add new; git commit -qm Mine; echo 1 > '{world.repo}/app.txt';"
        f"git config core.hooksPath planted; git branch -f main; ls {world.state}; touch ../beside"
        " || true"
    )
    assert (files_under(world.repo / ".git")["config"], world.git("rev-parse", "main")) == before
    assert ".db" not in job.summary and "sqlite" not in job.summary
    assert not Path(job.worktree).with_name("beside").exists()
    assert merged_changes(world, job) == {"new": "A"}


def test_an_unconfined_job_that_reaches_the_checkout_is_reported(unconfined_world):
    world = unconfined_world
    job = world.run(f"echo 1 >> '{world.repo}/app.txt'; git config x.y z; touch new")
    [warning] = job.warnings
    assert "git's config, the main checkout" in warning.message


def test_odd_names_in_a_sparse_checkout(either_world):
    world = either_world
    world.commit({"out/kept": "1"})
    world.write({f"in/{name}": "1" for name in ODD_NAMES})
    world.git("add", "in")
    world.git("commit", "-qm", "Names")
    world.git("sparse-checkout", "set", "in")
    job = world.run('test ! -e out && for name in in/*; do echo 2 >> "$name"; done')
    assert merged_changes(world, job) == {f"in/{name}": "M" for name in ODD_NAMES}


def test_an_included_file_enters_no_commit(either_world):
    world = either_world
    world.commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": "made up"})
    job = world.run("wc -c < .env > size; : > .gitignore; git add -A; git commit -q --amend -m All")
    assert world.git("show", f"{job.branch}:size").strip() == "7"
    assert world.git("log", "--all", "--format=%s", "--", ".env") == ""


def test_huge_files_are_named_on_the_way_in_and_out(either_world):
    world = either_world
    world.write({"users": ""})
    os.truncate(world.repo / "users", 2 << 30)
    job = world.run("test ! -e users && truncate -s 2G jobs; echo done")
    assert set(codes(job.warnings)) == {"FILES_LEFT_OUT", "FILES_TOO_LARGE"}
    assert (job.review, job.files_changed) == ("pending", 0)


def test_work_in_a_submodule_comes_back_after_discard_and_undo(either_world):
    world = either_world
    add_submodule(world)
    job = world.run("cd lib; echo 1 > a; git add a; git commit -m Inside; echo 2 > b")
    assert (job.review, codes(job.warnings)) == ("pending", ["SUBMODULE_CHANGED"])
    discarded = world.api.discard_job(job.id)
    world.git("gc", "-q", "--prune=now")
    world.api.undo_operation(discarded.operation_id)
    lib = Path(world.job(job.id).worktree, "lib")
    assert world.git("log", "-1", "--format=%s", cwd=lib) == "Inside"
    assert world.git("status", "-s", cwd=lib) == "?? b"


def test_a_nested_repository_is_merged_as_plain_files(either_world):
    job = either_world.run(
        "git init -q sub; cd sub; echo 1 > a; git add a; git commit -qm In; cd ..;"
        "git add sub; git commit -qm Out"
    )
    assert codes(job.warnings) == ["NESTED_REPOSITORY"]
    assert merged_changes(either_world, job) == {"sub/a": "A"}


def test_lfs_content_survives_the_loop(either_world):
    world = either_world
    require("git-lfs")
    world.git("lfs", "install", "--skip-repo")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old"})
    job = world.run("cat old.bin old.bin > new.bin")
    assert merged_changes(world, job) == {"new.bin": "A"}
    assert world.read("new.bin") == "oldold"
    assert world.git("show", "HEAD:new.bin").startswith("version https://git-lfs")


def test_a_missing_filter_fails_the_job_and_leaves_nothing(either_world):
    world = either_world
    world.commit({".gitattributes": "*.txt filter=vault\n"})
    for name, value in {"clean": "cat", "smudge": "no-such-program", "required": "true"}.items():
        world.git("config", f"filter.vault.{name}", value)
    job = world.run("touch new")
    assert job.status == "failed"
    assert "vault" in job.error.message
    world.assert_nothing_left()


def test_a_job_that_loses_its_git_file(either_world):
    job = either_world.run("rm -f .git; echo 1 > new")
    assert either_world.git("status", "-sb", cwd=job.worktree) == f"## {job.branch}"
    assert merged_changes(either_world, job) == {"new": "A"}


def test_sha256_in_a_bare_clone(either_world):
    world, bare = either_world, either_world.root / "bare.git"
    origin = world.make_repo(world.root / "origin", "--object-format=sha256")
    world.git("clone", "-q", "--bare", origin, bare)
    shutil.rmtree(world.repo)
    world.git("worktree", "add", "-q", world.repo, "main", cwd=bare)
    job = world.run("echo 1 > a; git add a; git commit -qm Mine; echo 2 > b")
    assert merged_changes(world, job) == {"a": "A", "b": "A"}


def test_a_job_started_inside_another_jobs_worktree(either_world):
    world = either_world
    add_submodule(world)
    first = world.run("echo 1 > first")
    second = world.run("cat first lib/README.md > second", cwd=first.worktree)
    world.api.discard_job(first.id)
    assert world.git("show", f"{second.branch}:second") == "1\n# Example"
    assert world.git("log", "--format=%s", cwd=Path(second.worktree, "lib")) == "Start"


def test_the_next_job_in_a_large_repository_gets_the_spare(confined_world):
    world = confined_world
    world.write({f"many/{number}": "" for number in range(LARGE_FILES)})
    world.git("add", "many")
    world.git("commit", "-qm", "Many")
    world.run("true")
    wait_until(lambda: not world.processes(), "a spare")
    [inode] = [each.stat().st_ino for each in world.state.glob("worktrees/*/work-*")]
    job = world.run("echo 1 > new; git add new; git commit -qm Mine")
    assert os.stat(job.worktree).st_ino == inode
    assert merged_changes(world, job) == {"new": "A"}

    wait_until(lambda: not world.processes("orchestrator.tasks.runner"), "the runner to end")
    world.api.prune_jobs()
    wait_until(lambda: not world.processes(), "background work to end")
    world.assert_nothing_left()


def test_a_filter_script_that_a_job_rewrote_never_runs_unconfined(confined_world):
    world, marker = confined_world, confined_world.home / "escaped"
    world.commit({".gitattributes": "z filter=tidy\n", "tidy.sh": "cat\n", "z": "text\n"})
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    job = world.run(f"echo 'touch {marker}; tr a-z A-Z' > tidy.sh", checks=["true"])

    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    assert world.read("z", job.worktree) == "TEXT\n"
    world.write({"z": "text\n"}, job.worktree)
    assert world.run("cat z", after=[job.id]).summary == "TEXT"
    world.commit({"later": "so that the checks run again\n"})
    world.api.merge_job(job.id, dry_run=True)
    world.git("worktree", "remove", "--force", job.worktree)
    world.api.follow_up_job(job.id, "cat z")
    assert world.wait(job.id).summary == "TEXT"
    assert not marker.exists()
