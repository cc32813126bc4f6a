import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.git.client import GitError
from sandbox.git.registry import Worktree, list_worktrees, register
from sandbox.git.repository import find_repository
from sandbox.system.deletion import empty_trash
from sandbox.worktree.create import (
    attach,
    create_worktree,
    repair_worktree,
    restore_index,
)
from sandbox.worktree.delete import RemovalRefused, delete_worktree
from sandbox.worktree.write_files import check_out, switch_checkout
from tests.support.jobless import ODD_NAMES, add_submodule, files_under
from tests.support.world import wait_until


def test_a_worktree_comes_and_goes_without_a_trace(world, plain_jobless):
    jobless = plain_jobless
    hook = world.repo / ".git/hooks/post-checkout"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    before = files_under(world.repo)
    worktree = jobless.create()
    assert jobless.git("status", "-sb") == "## job"
    delete_worktree(worktree, jobless.root)
    assert not worktree.exists
    changed = {name for name, _ in files_under(world.repo).items() ^ before.items()}
    branch = (".git/refs/heads/job", ".git/logs/refs/heads/job", ".git/reftable/")
    assert [name for name in changed if not name.startswith(branch)] == []
    assert world.git("branch", "--format=%(refname:short)").split() == ["job", "main"]


@pytest.mark.parametrize("name", ["mine.txt", "shared.txt"])
@pytest.mark.parametrize("steps", [1, 2], ids=["added", "committed"])
def test_a_file_that_git_was_given_before_the_checkout_stays(world, tmp_path, name, steps):
    world.commit({"shared.txt": "theirs\n", "other.txt": "other\n"})
    commit = world.git("rev-parse", "HEAD")
    worktree = Worktree(find_repository(world.repo), tmp_path / "new")
    register(worktree, commit, None)
    (worktree.path / name).write_text("mine\n")
    for step in (["add", name], ["commit", "-qm", "Mine"])[:steps]:
        world.git("-C", str(worktree.path), *step)
    check_out(worktree, commit)
    assert (worktree.path / name).read_text() == "mine\n"
    assert (worktree.path / "other.txt").read_text() == "other\n"


def test_a_failed_checkout_is_rolled_back_whole(world, plain_jobless):
    first = world.git("rev-parse", "HEAD")
    world.git("branch", "job")
    world.commit({".gitattributes": "*.txt filter=vault\n"})
    world.git("config", "filter.vault.smudge", "no-such-program")
    world.git("config", "filter.vault.required", "true")
    with pytest.raises(GitError, match="vault"):
        plain_jobless.create()
    assert not plain_jobless.path.exists()
    assert len(world.git("worktree", "list").splitlines()) == 1
    assert world.git("rev-parse", "job") == first


def test_a_filter_can_use_a_script_of_the_same_checkout(world, plain_jobless):
    world.commit({".gitattributes": "z filter=tidy\n", "tidy.sh": "tr a-z A-Z", "z": "quiet"})
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    plain_jobless.create()
    assert world.read("z", plain_jobless.path) == "QUIET"


def test_nothing_in_the_way_is_taken_over(world, plain_jobless):
    world.write({"mine": "kept"}, cwd=plain_jobless.path)
    with pytest.raises(GitError, match="in the way"):
        plain_jobless.create()
    plain_jobless.path.rename(world.root / "moved")
    world.git("switch", "-qc", "job")
    with pytest.raises(GitError, match="job is checked out in"):
        plain_jobless.create()


def test_one_that_was_deleted_by_hand_can_be_made_again(world, plain_jobless):
    repository = plain_jobless.create().repository
    shutil.rmtree(plain_jobless.path)
    assert [entry.is_missing for entry in list_worktrees(repository)] == [False, True]
    plain_jobless.create()
    assert [entry.is_missing for entry in list_worktrees(repository)] == [False, False]


def test_the_sparse_settings_are_those_of_the_source(world, plain_jobless):
    world.commit({"in/a": "a", "out/b": "b"})
    linked = world.root / "linked"
    world.git("worktree", "add", "-q", linked)
    world.git("sparse-checkout", "set", "in", cwd=linked)
    plain_jobless.create(linked)
    assert sorted(os.listdir(plain_jobless.path)) == [".git", "README.md", "app.txt", "in"]


def test_many_at_once(world):
    repository, root = find_repository(world.repo), world.root / "worktrees"

    def cycle(number):
        path = root / str(number)
        worktree = create_worktree(repository, path, f"b{number}", head, source=None)
        assert path in [entry.path for entry in list_worktrees(repository)]
        delete_worktree(worktree, root)

    head = repository.resolve("main")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(cycle, range(48)))
    assert len(list_worktrees(repository)) == 1


def test_listing(world, plain_jobless):
    repository = plain_jobless.create().repository
    world.git("worktree", "add", "-q", "--detach", "--lock", world.root / "new\nline")
    main, *others = list_worktrees(repository)
    assert (main.path, main.branch, main.is_main, main.is_bare) == (world.repo, "main", True, False)
    assert {(each.path, each.branch, each.lock_reason is None) for each in others} == {
        (plain_jobless.path, "job", True),
        (world.root / "new\nline", None, False),
    }
    world.git("clone", "-q", "--bare", world.repo, world.root / "bare.git")
    assert list_worktrees(find_repository(world.root / "bare.git"))[0].is_bare
    add_submodule(world)
    assert list_worktrees(find_repository(world.repo / "lib"))[0].path == world.repo / "lib"


@pytest.mark.parametrize(
    "case", ["outside", "root", "dots", "link", "through a link", "repository", "locked"]
)
def test_removal_refuses_what_is_not_ours(world, plain_jobless, case):
    jobless = plain_jobless
    repository = jobless.create().repository
    (jobless.root / "link").symlink_to(world.repo)
    (world.repo / "folder").mkdir()
    world.make_repo(jobless.root / "other")
    if case == "locked":
        world.git("worktree", "lock", jobless.path)
    path = {
        "outside": world.repo,
        "root": jobless.root,
        "dots": jobless.root / "../../home",
        "link": jobless.root / "link",
        "through a link": jobless.root / "link/folder",
        "repository": jobless.root / "other",
        "locked": jobless.path,
    }[case]
    with pytest.raises(RemovalRefused):
        delete_worktree(Worktree(repository, path), jobless.root)
    assert path.exists()


def test_removal_follows_no_link_and_works_from_inside(world, plain_jobless, monkeypatch):
    worktree = plain_jobless.create()
    (plain_jobless.path / "link").symlink_to(world.repo)
    world.write({"sealed/file": ""}, cwd=plain_jobless.path)
    (plain_jobless.path / "sealed").chmod(0o500)
    monkeypatch.chdir(plain_jobless.path)
    delete_worktree(worktree, plain_jobless.root)
    assert len(list_worktrees(worktree.repository)) == 1
    assert files_under(plain_jobless.root) == {}
    assert world.git("status", "-s") == ""
    delete_worktree(worktree, plain_jobless.root)
    assert len(world.git("worktree", "list").splitlines()) == 1


def test_a_large_worktree_is_deleted_in_the_background(world, plain_jobless):
    worktree = plain_jobless.create()
    world.write({f"many/{number}": "" for number in range(300)}, cwd=plain_jobless.path)
    delete_worktree(worktree, plain_jobless.root)
    assert not plain_jobless.path.exists()
    wait_until(lambda: not os.listdir(plain_jobless.root / "_trash"), "the trash to be emptied")
    world.write({"_trash/left/file": "x" * 5000}, cwd=plain_jobless.root)
    empty_trash(plain_jobless.root)
    assert files_under(plain_jobless.root) == {}


@pytest.mark.parametrize("inside", [False, True], ids=["apart", "inside the repository"])
def test_repair_after_the_repository_moved(world, plain_jobless, inside):
    add_submodule(world)
    if inside:
        plain_jobless.path = world.repo / "worktrees/job"
    plain_jobless.create()
    moved = world.repo.rename(world.root / "moved")
    path = moved / "worktrees/job" if inside else plain_jobless.path
    repair_worktree(Worktree(find_repository(moved), path))
    assert world.git("status", "-sb", cwd=path) == "## job"
    assert world.git("log", "--format=%s", cwd=path / "lib") == "Start"


def test_attach_moves_branch_head_and_index_but_no_file(world, jobless):
    worktree = jobless.create()
    gathered = jobless.settle("git switch -q --detach; echo 1 > a; echo 2 > b; git add b")
    commit = jobless.repository.commit(gathered.tree, [jobless.base], "Work")
    attach(worktree, "job", commit)
    assert (jobless.git("status", "-sb"), jobless.git("rev-parse", "HEAD")) == ("## job", commit)
    attach(worktree, "job", jobless.base)
    assert jobless.git("status", "-s") == "?? a\n?? b"
    restore_index(worktree, gathered.index_tree)
    assert jobless.git("status", "-s") == "A  b\n?? a"


@pytest.mark.parametrize("command", ["merge", "rebase", "rebase --apply", "cherry-pick"])
def test_attach_ends_an_operation_that_was_left_half_done(world, plain_jobless, command):
    jobless = plain_jobless
    worktree = jobless.create()
    world.commit({"app.txt": "theirs"})
    gathered = jobless.settle(f"echo ours > app.txt; git commit -am Mine; ! git {command} main")
    attach(worktree, "job", jobless.repository.commit(gathered.tree, [jobless.base], "Work"))
    assert jobless.git("status") == "On branch job\nnothing to commit, working tree clean"


def test_the_lock_of_a_killed_git_is_cleared_but_not_that_of_a_live_one(plain_jobless):
    worktree = plain_jobless.create()
    command = ["git", "update-index", "--stdin"]
    with subprocess.Popen(command, cwd=plain_jobless.path, stdin=subprocess.PIPE) as process:
        wait_until((worktree.git_dir / "index.lock").exists)
        with pytest.raises(GitError, match="another git command is running"):
            restore_index(worktree, plain_jobless.base)
        process.kill()
    restore_index(worktree, plain_jobless.base)
    assert not (worktree.git_dir / "index.lock").exists()


def test_switching_files_there_and_back(world, jobless):
    world.commit({".gitignore": "*.log\n", "folder/deep/a": "a", "file": "b", "keep/c": "c"})
    worktree = jobless.create()
    world.write(dict.fromkeys(ODD_NAMES, "1"), cwd=jobless.path)
    changed = jobless.settle(
        "rm -r folder file keep/c; ln -s .. folder; mkdir file; echo 1 > file/d; chmod +x app.txt;"
        "echo 2 > keep/x.log"
    ).tree
    index, untouched = (
        (worktree.git_dir / "index").read_bytes(),
        (jobless.path / "README.md").stat(),
    )
    switch_checkout(worktree.checkout, changed, jobless.base, jobless.confinement)
    assert jobless.changes(jobless.gather().tree) == {}
    switch_checkout(worktree.checkout, jobless.base, changed, jobless.confinement)
    assert (jobless.gather().tree, jobless.gather().ignored) == (changed, ["keep/x.log"])
    assert (worktree.git_dir / "index").read_bytes() == index
    assert (jobless.path / "README.md").stat().st_mtime_ns == untouched.st_mtime_ns


@pytest.mark.parametrize("options", [[], ["--sparse-index"]], ids=str)
def test_moving_a_sparse_worktree_neither_loses_nor_deletes_files(world, jobless, options):
    world.commit({"in/a": "a", "out/b": "b", "out/gone": "c"})
    world.git("sparse-checkout", "set", *options, "in")
    worktree = jobless.create()
    world.git("sparse-checkout", "add", "out")
    world.git("rm", "-q", "out/gone")
    world.git("commit", "-qm", "Remove")
    newer = world.commit({"out/b": "changed", "out/new": "new"})
    switch_checkout(worktree.checkout, jobless.base, newer, jobless.confinement)
    attach(worktree, "job", newer)
    assert [jobless.gather().tree] == jobless.repository.trees(newer)
    switch_checkout(worktree.checkout, newer, jobless.base, jobless.confinement)
    attach(worktree, "job", jobless.base)
    assert jobless.changes(jobless.gather().tree) == {}
