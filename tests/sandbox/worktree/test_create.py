import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.git.client import GitError
from sandbox.git.registry import Worktree, list_worktrees
from sandbox.git.repository import find_repository
from sandbox.system.deletion import empty_trash
from sandbox.worktree.create import (
    attach,
    create_worktree,
    repair_worktree,
    restore_index,
)
from sandbox.worktree.delete import RemovalRefused, delete_worktree
from sandbox.worktree.write_files import switch_checkout
from tests.support.site import ODD_NAMES, add_submodule, files_under
from tests.support.world import wait_until


def test_a_worktree_comes_and_goes_without_a_trace(world, plain_site):
    site = plain_site
    hook = world.repo / ".git/hooks/post-checkout"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    before = files_under(world.repo)
    worktree = site.create()
    assert site.git("status", "-sb") == "## job"
    assert delete_worktree(worktree, site.root, measure=True) > 0
    assert not worktree.exists
    changed = {name for name, _ in files_under(world.repo).items() ^ before.items()}
    branch = (".git/refs/heads/job", ".git/logs/refs/heads/job", ".git/reftable/")
    assert [name for name in changed if not name.startswith(branch)] == []
    assert world.git("branch", "--format=%(refname:short)").split() == ["job", "main"]


def test_a_failed_checkout_is_rolled_back_whole(world, plain_site):
    first = world.git("rev-parse", "HEAD")
    world.git("branch", "job")
    world.commit({".gitattributes": "*.txt filter=vault\n"})
    world.git("config", "filter.vault.smudge", "no-such-program")
    world.git("config", "filter.vault.required", "true")
    with pytest.raises(GitError, match="vault"):
        plain_site.create()
    assert not plain_site.path.exists()
    assert len(world.git("worktree", "list").splitlines()) == 1
    assert world.git("rev-parse", "job") == first


def test_a_filter_can_use_a_script_of_the_same_checkout(world, plain_site):
    world.commit({".gitattributes": "z filter=tidy\n", "tidy.sh": "tr a-z A-Z", "z": "quiet"})
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    plain_site.create()
    assert world.read("z", plain_site.path) == "QUIET"


def test_nothing_in_the_way_is_taken_over(world, plain_site):
    world.write({"mine": "kept"}, cwd=plain_site.path)
    with pytest.raises(GitError, match="in the way"):
        plain_site.create()
    plain_site.path.rename(world.root / "moved")
    world.git("switch", "-qc", "job")
    with pytest.raises(GitError, match="job is checked out in"):
        plain_site.create()


def test_one_that_was_deleted_by_hand_can_be_made_again(world, plain_site):
    repository = plain_site.create().repository
    shutil.rmtree(plain_site.path)
    assert [entry.is_missing for entry in list_worktrees(repository)] == [False, True]
    plain_site.create()
    assert [entry.is_missing for entry in list_worktrees(repository)] == [False, False]


def test_the_sparse_settings_are_those_of_the_source(world, plain_site):
    world.commit({"in/a": "a", "out/b": "b"})
    linked = world.root / "linked"
    world.git("worktree", "add", "-q", linked)
    world.git("sparse-checkout", "set", "in", cwd=linked)
    plain_site.create(linked)
    assert sorted(os.listdir(plain_site.path)) == [".git", "README.md", "app.txt", "in"]


def test_many_at_once(world):
    repository, root = find_repository(world.repo), world.root / "worktrees"

    def cycle(number):
        path = root / str(number)
        worktree = create_worktree(repository, path, f"b{number}", head, source=None, spares=None)
        assert path in [entry.path for entry in list_worktrees(repository)]
        delete_worktree(worktree, root)

    head = repository.resolve("main")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(cycle, range(48)))
    assert len(list_worktrees(repository)) == 1


def test_listing(world, plain_site):
    repository = plain_site.create().repository
    world.git("worktree", "add", "-q", "--detach", "--lock", world.root / "new\nline")
    main, *others = list_worktrees(repository)
    assert (main.path, main.branch, main.is_main, main.is_bare) == (world.repo, "main", True, False)
    assert {(each.path, each.branch, each.lock_reason is None) for each in others} == {
        (plain_site.path, "job", True),
        (world.root / "new\nline", None, False),
    }
    world.git("clone", "-q", "--bare", world.repo, world.root / "bare.git")
    assert list_worktrees(find_repository(world.root / "bare.git"))[0].is_bare
    add_submodule(world)
    assert list_worktrees(find_repository(world.repo / "lib"))[0].path == world.repo / "lib"


@pytest.mark.parametrize(
    "case", ["outside", "root", "dots", "link", "through a link", "repository", "locked"]
)
def test_removal_refuses_what_is_not_ours(world, plain_site, case):
    site = plain_site
    repository = site.create().repository
    (site.root / "link").symlink_to(world.repo)
    (world.repo / "folder").mkdir()
    world.make_repo(site.root / "other")
    if case == "locked":
        world.git("worktree", "lock", site.path)
    path = {
        "outside": world.repo,
        "root": site.root,
        "dots": site.root / "../../home",
        "link": site.root / "link",
        "through a link": site.root / "link/folder",
        "repository": site.root / "other",
        "locked": site.path,
    }[case]
    with pytest.raises(RemovalRefused):
        delete_worktree(Worktree(repository, path), site.root)
    assert path.exists()


def test_removal_follows_no_link_and_works_from_inside(world, plain_site, monkeypatch):
    worktree = plain_site.create()
    (plain_site.path / "link").symlink_to(world.repo)
    world.write({"sealed/file": ""}, cwd=plain_site.path)
    (plain_site.path / "sealed").chmod(0o500)
    monkeypatch.chdir(plain_site.path)
    delete_worktree(worktree, plain_site.root)
    assert len(list_worktrees(worktree.repository)) == 1
    assert files_under(plain_site.root) == {}
    assert world.git("status", "-s") == ""
    assert delete_worktree(worktree, plain_site.root) == 0


def test_a_large_worktree_is_deleted_in_the_background(world, plain_site):
    worktree = plain_site.create()
    world.write({f"many/{number}": "" for number in range(300)}, cwd=plain_site.path)
    delete_worktree(worktree, plain_site.root)
    assert not plain_site.path.exists()
    wait_until(lambda: not os.listdir(plain_site.root / "_trash"), "the trash to be emptied")
    world.write({"_trash/left/file": "x" * 5000}, cwd=plain_site.root)
    assert empty_trash(plain_site.root) >= 5000
    assert files_under(plain_site.root) == {}


@pytest.mark.parametrize("inside", [False, True], ids=["apart", "inside the repository"])
def test_repair_after_the_repository_moved(world, plain_site, inside):
    add_submodule(world)
    if inside:
        plain_site.path = world.repo / "worktrees/job"
    plain_site.create()
    moved = world.repo.rename(world.root / "moved")
    path = moved / "worktrees/job" if inside else plain_site.path
    repair_worktree(Worktree(find_repository(moved), path))
    assert world.git("status", "-sb", cwd=path) == "## job"
    assert world.git("log", "--format=%s", cwd=path / "lib") == "Start"


def test_attach_moves_branch_head_and_index_but_no_file(world, site):
    worktree = site.create()
    gathered = site.settle("git switch -q --detach; echo 1 > a; echo 2 > b; git add b")
    commit = site.repository.commit(gathered.tree, [site.base], "Work")
    attach(worktree, "job", commit)
    assert (site.git("status", "-sb"), site.git("rev-parse", "HEAD")) == ("## job", commit)
    attach(worktree, "job", site.base)
    assert site.git("status", "-s") == "?? a\n?? b"
    restore_index(worktree, gathered.index_tree)
    assert site.git("status", "-s") == "A  b\n?? a"


@pytest.mark.parametrize("command", ["merge", "rebase", "rebase --apply", "cherry-pick"])
def test_attach_ends_an_operation_that_was_left_half_done(world, plain_site, command):
    site = plain_site
    worktree = site.create()
    world.commit({"app.txt": "theirs"})
    gathered = site.settle(f"echo ours > app.txt; git commit -am Mine; ! git {command} main")
    attach(worktree, "job", site.repository.commit(gathered.tree, [site.base], "Work"))
    assert site.git("status") == "On branch job\nnothing to commit, working tree clean"


def test_the_lock_of_a_killed_git_is_cleared_but_not_that_of_a_live_one(plain_site):
    worktree = plain_site.create()
    command = ["git", "update-index", "--stdin"]
    with subprocess.Popen(command, cwd=plain_site.path, stdin=subprocess.PIPE) as process:
        wait_until((worktree.git_dir / "index.lock").exists)
        with pytest.raises(GitError, match="another git command is running"):
            restore_index(worktree, plain_site.base)
        process.kill()
    restore_index(worktree, plain_site.base)
    assert not (worktree.git_dir / "index.lock").exists()


def test_switching_files_there_and_back(world, site):
    world.commit({".gitignore": "*.log\n", "folder/deep/a": "a", "file": "b", "keep/c": "c"})
    worktree = site.create()
    world.write(dict.fromkeys(ODD_NAMES, "1"), cwd=site.path)
    changed = site.settle(
        "rm -r folder file keep/c; ln -s .. folder; mkdir file; echo 1 > file/d; chmod +x app.txt;"
        "echo 2 > keep/x.log"
    ).tree
    index, untouched = (worktree.git_dir / "index").read_bytes(), (site.path / "README.md").stat()
    switch_checkout(worktree.checkout, changed, site.base, site.confinement)
    assert site.changes(site.gather().tree) == {}
    switch_checkout(worktree.checkout, site.base, changed, site.confinement)
    assert (site.gather().tree, site.gather().ignored) == (changed, ["keep/x.log"])
    assert (worktree.git_dir / "index").read_bytes() == index
    assert (site.path / "README.md").stat().st_mtime_ns == untouched.st_mtime_ns


@pytest.mark.parametrize("options", [[], ["--sparse-index"]], ids=str)
def test_moving_a_sparse_worktree_neither_loses_nor_deletes_files(world, site, options):
    world.commit({"in/a": "a", "out/b": "b", "out/gone": "c"})
    world.git("sparse-checkout", "set", *options, "in")
    worktree = site.create()
    world.git("sparse-checkout", "add", "out")
    world.git("rm", "-q", "out/gone")
    world.git("commit", "-qm", "Remove")
    newer = world.commit({"out/b": "changed", "out/new": "new"})
    switch_checkout(worktree.checkout, site.base, newer, site.confinement)
    attach(worktree, "job", newer)
    assert [site.gather().tree] == site.repository.trees(newer)
    switch_checkout(worktree.checkout, newer, site.base, site.confinement)
    attach(worktree, "job", site.base)
    assert site.changes(site.gather().tree) == {}
