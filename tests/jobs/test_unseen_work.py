"""What git can't see, or we can't read, is in the diff or keeps the job pending."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.meddling import as_plain_user
from tests.support.world import codes, refused, wait_until

# Not in the shell, whose `cd` takes time by the square of the depth.
DEEP = (
    f"{sys.executable} -c 'import os\nfor _ in range({{count}}):"
    ' os.mkdir("{name}"); os.chdir("{name}")\nos.system("echo x > result")\''
)


def paths(world, job):
    return [file.path for file in world.api.review_job(job.id).files]


def messages(job, code):
    return " ".join(each["message"] for each in job["warnings"] if each["code"] == code)


@pytest.mark.quick
@pytest.mark.parametrize("flag", ["skip-worktree", "assume-unchanged"])
def test_index_flags_hide_no_change(either_world, flag):
    world = either_world
    world.commit({".sidebranch.toml": f'setup = "git update-index --{flag} app.txt README.md"\n'})
    world.cli("trust", "--yes")
    job = world.run("echo edit >> app.txt; rm README.md; touch new")
    assert paths(world, job) == ["README.md", "app.txt", "new"]


def test_a_persons_edit_behind_a_flag_comes_back_with_undo(world):
    job = world.run("touch a")
    world.git("update-index", "--assume-unchanged", "app.txt", cwd=job.worktree)
    world.write({"app.txt": "mine\n"}, job.worktree)
    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    assert world.read("app.txt", job.worktree) == "mine\n"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("mkdir shut; echo x > shut/result; chmod 000 shut", "shut/ (permission denied)"),
        ("mkdir shut; echo x > shut/result; chmod 400 shut", "shut/ (permission denied)"),
        ("echo x > result; chmod 000 result", "result (permission denied)"),
        ("echo x > app.txt; chmod 000 app.txt", "app.txt (permission denied)"),
        ("mkdir git~1; echo x > git~1/result", "git~1/result (git refuses the name)"),
        (DEEP.format(count=22, name="n" * 200), "(file name too long)"),
    ],
    ids=["closed", "not searchable", "new file", "tracked file", "refused name", "too deep"],
)
def test_what_cannot_be_read_is_named_and_kept(either_world, command, named):
    world = either_world
    job = as_plain_user(world, "run", "--agent=shell", command)["job"]
    assert (job["status"], job["review"]) == ("completed", "pending")
    assert named in messages(job, "FILES_NOT_READ") and not messages(job, "FILES_TOO_LARGE")
    before = sorted(os.listdir(job["worktree"]))

    discarded = as_plain_user(world, "discard", job["id"])
    assert "_saved" in messages(discarded["job"], "WORKTREE_KEPT")
    world.assert_nothing_left()
    as_plain_user(world, "undo")
    assert sorted(os.listdir(job["worktree"])) == before
    assert named in messages(as_plain_user(world, "show", job["id"])["job"], "FILES_NOT_READ")

    assert "error" not in as_plain_user(world, "discard", "--purge", job["id"])
    assert not list(world.state.glob("worktrees/_*/*"))


def test_a_job_with_a_huge_file_lands_whole_or_not_at_all(world):
    job = world.run("touch a; truncate -s 101M big", setup="truncate -s 101M setups")
    with refused("FILES_TOO_LARGE") as caught:
        world.api.merge_job(job.id)
    assert caught.value.details["paths"] == ["big"]
    world.write({".gitignore": "big\n"}, job.worktree)
    world.api.merge_job(job.id)


def test_a_merge_leaves_a_worktree_that_holds_more_than_landed(world):
    job = world.run("touch a; mkdir git~1; echo x > git~1/result")
    with refused("FILES_NOT_READ"):
        world.api.merge_job(job.id)
    merged = world.api.merge_job(job.id, paths=["a"]).job
    assert "WORKTREE_KEPT" in codes(merged.warnings) and world.api.prune_jobs().jobs == []
    assert world.read("git~1/result", job.worktree) == "x\n"


def test_files_in_a_folder_named_dot_git_are_set_aside(world):
    job = world.run("mkdir -p a/b/.git; echo x > a/b/.git/result")
    assert (job.review, codes(job.warnings)) == ("pending", ["NESTED_REPOSITORY"])
    assert list(world.state.glob("data/*/rescued/nested/*/0/result"))


def include(world, pattern, count):
    world.commit({".gitignore": f"{pattern}\n", ".worktreeinclude": f"{pattern}\n"})
    world.write({f"data/{number}.dat": "x" for number in range(count)})


@pytest.mark.parametrize("count", [2, 1001])
def test_an_ignored_file_among_included_ones_is_named(world, count):
    include(world, "data/", count)
    assert world.run("cat data/1.dat").review == "empty"
    job = world.run("echo x > data/result")
    assert job.review == "pending"
    assert [each.message.rpartition(": ")[2] for each in job.warnings] == ["data/result"]


def test_a_source_file_among_many_included_ones_lands(world):
    include(world, "*.dat", 1001)
    job = world.run("echo code > data/load.py")
    assert (paths(world, job), job.warnings) == (["data/load.py"], [])
    world.api.merge_job(job.id)
    assert world.git("ls-files", "data") == "data/load.py"


def test_an_edit_to_an_included_file_is_named_and_comes_back(world):
    include(world, "*.dat", 2)
    job = world.run("echo edited > data/1.dat")
    assert (job.review, codes(job.warnings)) == ("pending", ["IGNORED_FILES"])
    result = world.api.discard_job(job.id)
    assert result.not_recoverable == []
    world.api.undo_operation(result.operation_id)
    assert world.read("data/1.dat", job.worktree) == "edited\n"


def test_a_file_in_an_ignored_folder_of_setups_is_named(world):
    world.commit({".gitignore": "out/\n", ".sidebranch.toml": 'setup = "mkdir out; touch out/a"\n'})
    world.cli("trust", "--yes")
    job = world.run("echo x > out/result", checks=["touch out/b"])
    assert job.review == "pending"
    assert "out/result" in messages(job.model_dump(), "IGNORED_FILES")


def test_a_confined_commit_outlives_the_state_folder(confined_world):
    world = confined_world
    world.configure(f'worktrees_dir = "{world.root / "elsewhere"}"\n')
    job = world.start_held("echo x > a; git add a; git commit -qm Precious")
    shutil.rmtree(world.state)
    world.write({"release": ""}, job.worktree)
    wait_until(lambda: not world.processes())
    assert world.git("log", "-1", "--format=%s", job.branch) == "Precious"
    assert "locked" not in world.git("worktree", "list")


def test_an_include_file_in_utf_16_is_named(world):
    world.write({".worktreeinclude": ".env\n".encode("utf-16")})
    with refused("INVALID_CONFIG") as caught:
        world.start("cat .env")
    assert ".worktreeinclude" in caught.value.message


def test_a_deep_temporary_folder_goes(either_world):
    job = either_world.run(f"cd $TMPDIR; {DEEP.format(count=1100, name='d')}")
    assert (job.status, job.review) == ("completed", "empty")
    assert not (either_world.state / "data" / job.id / "tmp").exists()


def test_a_deep_folder_in_the_worktree_can_be_discarded_and_brought_back(world):
    job = world.run(DEEP.format(count=1100, name="d"))
    assert job.files_changed == 1
    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    assert Path(job.worktree, *["d"] * 1100, "result").exists()
    assert world.cli("discard", "--purge", job.id).returncode == 0
