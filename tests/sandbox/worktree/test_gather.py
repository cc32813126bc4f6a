import os
import shutil

import pytest

from sandbox.git.client import GitError
from sandbox.git.repository import find_repository
from sandbox.worktree.create import attach
from sandbox.worktree.gather import without_paths
from tests.support.site import ODD_NAMES, files_under
from tests.support.tools import require


def test_an_untouched_worktree_is_its_commit(site):
    site.create()
    gathered = site.settle("true")
    assert (gathered.head, gathered.branch) == (site.base, "job")
    assert [gathered.tree] == [gathered.index_tree] == site.repository.trees(site.base)
    assert not site.rescued.exists()


def test_committed_staged_and_unstaged_work_is_told_apart(world, site):
    world.commit({".gitignore": "build/\n*.log\n"})
    site.create()
    gathered = site.settle(
        "echo 1 > committed; git add committed; git commit -qm Mine;"
        "echo 2 > staged; git add staged; echo 3 >> staged; echo 4 > intended; git add -N intended;"
        "rm README.md; chmod +x app.txt; ln -s app.txt link; mkdir build; touch build/x a.log"
    )
    assert site.changes(gathered.head) == {"committed": "A"}
    assert site.content(gathered.index_tree, "staged") == "2"
    assert site.content(gathered.tree, "staged") == "2\n3"
    assert site.changes(gathered.tree) == {
        **dict.fromkeys(["committed", "staged", "intended", "link"], "A"),
        "README.md": "D",
        "app.txt": "M",
    }
    assert gathered.ignored == ["a.log", "build/"]
    world.git("fsck", "--strict", "--no-dangling", gathered.tree, gathered.index_tree)


def test_gathering_moves_no_ref_and_no_index(world, site):
    worktree = site.create()
    site.settle("echo 1 > staged; git add staged; echo 2 > new; echo 3 >> app.txt")
    before = files_under(worktree.git_dir), world.git("for-each-ref")
    site.gather()
    assert (files_under(worktree.git_dir), world.git("for-each-ref")) == before


def test_a_running_agents_commits_and_files_can_be_gathered(site):
    site.create()
    site.shell("echo 1 > a; git add a; git commit -qm Mine; echo 2 > b; git add b; echo 3 > c")
    gathered = site.gather()
    assert site.changes(gathered.head) == {"a": "A"}
    assert set(site.changes(gathered.index_tree)) == {"a", "b"}
    assert site.content(gathered.tree, "b") == "2"
    assert site.content(gathered.tree, "c") == "3"


@pytest.mark.parametrize("also", ["", "echo 1 > other; git add other"], ids=["alone", "staged"])
def test_an_edit_that_keeps_size_and_time_is_seen(world, site, also):
    world.git("config", "core.trustctime", "false")
    worktree = site.create()
    site.shell(also)
    site.close()
    path = site.path / "README.md"
    os.utime(path, (1000, 1000))
    site.git("update-index", "--refresh")
    path.write_text("# Changed\n")
    for each in (path, worktree.git_dir / "index"):
        os.utime(each, (1000, 1000))
    for _ in range(2):
        assert site.content(site.gather().tree, "README.md") == "# Changed"
        attach(worktree, "job", site.repository.commit(site.base, [], "Same"))


def test_files_that_were_read_once_are_not_read_again(world, plain_site):
    site, count = plain_site, world.root / "count"
    world.git("config", "filter.count.clean", f"echo >> {count}; cat")
    world.commit({".gitattributes": "app.txt filter=count\n"})
    worktree = site.create()
    os.utime(site.path / "app.txt", (1000, 1000))
    site.git("update-index", "--refresh")
    os.utime(worktree.git_dir / "index", (1000, 1000))
    world.write({"new": "1"}, cwd=site.path)
    count.unlink()
    assert site.gather() == site.gather()
    assert count.read_text() == "\n"


def test_files_folders_and_links_can_swap_places(world, site):
    world.commit({"was-folder/a": "a", "now-link/b": "b", "was-file": "c"})
    site.create()
    gathered = site.settle(
        "rm -r was-folder now-link was-file; echo 1 > was-folder; ln -s /etc now-link;"
        "mkdir was-file; echo 2 > was-file/d; mkfifo pipe"
    )
    assert site.changes(gathered.tree) == {
        **dict.fromkeys(["was-folder/a", "now-link/b", "was-file"], "D"),
        **dict.fromkeys(["was-folder", "now-link", "was-file/d"], "A"),
    }


def test_odd_names_are_gathered_as_they_are(world, site):
    site.create()
    world.write(dict.fromkeys(ODD_NAMES, "1"), cwd=site.path)
    assert set(site.changes(site.gather().tree)) == set(ODD_NAMES)
    gathered = site.settle("git add -A")
    assert set(site.changes(gathered.index_tree)) == set(ODD_NAMES)
    for name in ODD_NAMES:
        rest = without_paths(site.repository, gathered.tree, [name])
        assert set(site.changes(rest)) == set(ODD_NAMES) - {name}


def test_huge_new_files_and_names_that_git_refuses_are_left_out(site):
    site.create()
    gathered = site.settle("truncate -s 2G huge.bin; echo 1 > small; echo 2 > git~1")
    assert gathered.left_out == ["huge.bin", "git~1"]
    assert site.changes(gathered.tree) == {"small": "A"}


def test_excluded_files_enter_no_tree_even_when_forced(site):
    site.create()
    gathered = site.settle(
        "mkdir keys; echo a > .env; echo b > keys/1; echo c > keys/2; echo d > keys.txt;"
        "git add -f .env keys/1",
        exclude=[".env", "keys/1", "keys/2"],
    )
    assert site.changes(gathered.tree) == {"keys.txt": "A"}
    assert site.changes(gathered.index_tree) == {}


@pytest.mark.parametrize("leave", ["--detach", "-c topic"])
def test_the_real_head_is_gathered_wherever_it_went(world, site, leave):
    site.create()
    gathered = site.settle(f"git switch -q {leave}; echo 1 > a; git add a; git commit -qm Mine")
    assert site.changes(gathered.head) == {"a": "A"}
    assert gathered.branch != "job"
    assert world.git("rev-parse", "job") == site.base


def test_a_branch_with_no_commit_is_gathered(site):
    site.create()
    gathered = site.settle("git checkout -q --orphan fresh; echo 1 > a")
    assert site.changes(gathered.tree) == {"a": "A"}


def test_a_conflict_is_gathered_with_its_markers(world, site):
    world.git("switch", "-qc", "other")
    world.commit({"README.md": "theirs\n", "app.txt": "theirs\n"})
    world.git("switch", "-q", "main")
    site.create()
    gathered = site.settle(
        "echo ours > README.md; git rm -q app.txt; git commit -qam Mine;"
        "! git merge other; rm app.txt"
    )
    assert gathered.unmerged == ["README.md", "app.txt"]
    assert "<<<<<<<" in site.content(gathered.tree, "README.md")
    assert site.changes(gathered.tree) == {"README.md": "M", "app.txt": "D"}


@pytest.mark.parametrize("options", [[], ["--sparse-index"], ["--no-cone"]], ids=str)
def test_absent_files_of_a_sparse_checkout_are_not_deleted(world, site, options):
    world.commit({"in/a": "a", "out/b": "b", "out/c": "c"})
    world.git("sparse-checkout", "set", *options, "in")
    site.create()
    assert not (site.path / "out").exists()
    gathered = site.settle(
        'test -z "$(git status -s)"; echo 1 > in/a; git commit -qam Mine;'
        "mkdir out; echo 2 > out/b; echo 3 > out/new"
    )
    assert site.changes(gathered.tree) == {"in/a": "M", "out/b": "M", "out/new": "A"}


def test_an_agent_that_narrows_the_checkout_deletes_nothing(world, site):
    world.commit({"in/a": "a", "out/b": "b"})
    site.create()
    gathered = site.settle("git sparse-checkout set in; test ! -e out")
    assert site.changes(gathered.tree) == {}


@pytest.mark.parametrize(
    "script",
    [
        "git init -q sub",
        "git init -q sub; git -C sub commit -q --allow-empty -m In",
        "git init -q sub; git -C sub commit -q --allow-empty -m In; git add sub; git commit -m O",
    ],
    ids=["new", "with a commit", "committed as a gitlink"],
)
def test_a_nested_repositorys_files_count_and_its_history_is_saved(site, script):
    site.create()
    site.shell(f"{script}; echo 1 > sub/a; git init -q sub/deep; echo 2 > sub/deep/b")
    site.close()
    looked = site.gather()
    assert (site.path / "sub/.git").exists()
    gathered = site.gather(rescue_to=site.rescued)
    assert gathered.nested == looked.nested == ["sub", "sub/deep"]
    assert site.changes(gathered.tree) == {"sub/a": "A", "sub/deep/b": "A"}
    assert looked.tree == gathered.tree == site.gather().tree
    assert not list(site.path.glob("sub/**/.git"))
    assert len(list(site.rescued.glob("nested/*/0/HEAD"))) == 2


def test_a_repository_started_in_a_tracked_folder_is_set_aside(world, site):
    world.commit({"src/a": "a"})
    site.create()
    for _ in range(2):
        gathered = site.settle("cd src; git init -q; git add a; git commit -qm In")
        assert (gathered.nested, site.changes(gathered.tree)) == (["src"], {})
    for number in "01":
        assert world.git("log", "--format=%s", cwd=site.rescued / "nested/src" / number) == "In"


def test_a_nested_repositorys_config_never_runs(world, site):
    marker = site.path / "ran"
    site.create()
    site.settle(
        "git init -q sub; cd sub; echo '* filter=x' > .gitattributes; git add .; git commit -qm In;"
        "cd ..; git add sub; cd sub; echo >> .gitattributes;"
        f"git config filter.x.clean 'touch {marker}; cat';"
        f"git config core.fsmonitor 'touch {marker}'"
    )
    site.gather()
    site.git("status")
    world.git("status", cwd=site.path / "sub")
    assert not marker.exists()


@pytest.mark.parametrize("fault", ["gone", "another repository", "a repository of its own"])
def test_a_broken_git_file_never_leads_to_another_repository(world, site, fault):
    other = world.make_repo(world.state)
    site.create()
    (site.path / ".git").unlink()
    if fault == "another repository":
        world.write({".git": f"gitdir: {other}/.git\n"}, cwd=site.path)
    elif fault == "a repository of its own":
        site.git("init", "-q")
    before = files_under(other / ".git")
    world.write({"new": "1"}, cwd=site.path)
    gathered = site.gather(rescue_to=site.rescued)
    assert (gathered.branch, site.changes(gathered.tree)) == ("job", {"new": "A"})
    assert files_under(other / ".git") == before
    assert site.git("branch", "--show-current") == "job"


def test_a_worktree_that_git_has_forgotten_is_an_error(site):
    shutil.rmtree(site.create().git_dir)
    with pytest.raises(GitError, match="is not a worktree of"):
        site.gather()


def test_git_variables_of_the_caller_are_ignored(world, site, monkeypatch):
    other = world.make_repo(world.root / "other")
    site.create()
    site.shell("echo 1 > a; git add a; git commit -qm Mine; echo 2 > b")
    before = files_under(other)
    for name, value in {"DIR": ".git", "WORK_TREE": ".", "INDEX_FILE": ".git/index"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(other / value))
    site.close()
    assert set(site.changes(site.gather().tree)) == {"a", "b"}
    assert files_under(other) == before


def test_lfs_content_reaches_the_repository(world, site):
    require("git-lfs")
    world.git("lfs", "install", "--skip-repo")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old content"})
    hooks = files_under(world.repo / ".git/hooks")
    site.create()
    gathered = site.settle(
        "rm old.bin; git checkout -q old.bin; grep -q 'old content' old.bin;"
        "printf one > one.bin; git add .; git commit -qm Mine; printf two > two.bin"
    )
    assert site.content(gathered.tree, "two.bin").startswith("version https://git-lfs")
    assert files_under(world.repo / ".git/hooks") == hooks
    world.git("read-tree", "-u", "--reset", gathered.tree)
    assert (world.read("one.bin"), world.read("two.bin")) == ("one", "two")


def test_a_required_clean_filter_is_never_bypassed(world, site):
    world.git("config", "filter.rot.clean", "tr a-z n-za-m")
    world.git("config", "filter.rot.required", "true")
    world.commit({".gitattributes": "*.secret filter=rot\n"})
    site.create()
    assert site.content(site.settle("echo abc > a.secret").tree, "a.secret") == "nop"
    world.git("config", "filter.rot.clean", "no-such-program")
    with pytest.raises(GitError, match="rot"):
        site.gather()


def test_a_filter_finds_its_key_in_the_git_directory(world, site):
    world.write({".git/git-crypt/key": "the key\n"})
    needs_key = 'test -f "$(git rev-parse --git-dir)/git-crypt/key" && tr a-z n-za-m'
    for name, value in {"clean": needs_key, "smudge": needs_key, "required": "true"}.items():
        world.git("config", f"filter.crypt.{name}", value)
    world.commit({".gitattributes": "*.secret filter=crypt\n", "a.secret": "abc\n"})
    site.create()
    gathered = site.settle("cp a.secret b.secret; git add b.secret; cp a.secret c.secret")
    assert [site.content(gathered.tree, f"{name}.secret") for name in "abc"] == ["nop"] * 3


@pytest.mark.parametrize("kind", ["bare", "shallow", "shared", "sha256", "separate"])
def test_other_kinds_of_repository(world, site, kind):
    world.commit({"second": "2"})
    source = world.root / "clone"
    if kind == "bare":
        world.git("clone", "-q", "--bare", world.repo, world.root / "bare.git")
        world.git("worktree", "add", "-q", source, "main", cwd=world.root / "bare.git")
    elif kind == "sha256":
        world.make_repo(source, "--object-format=sha256")
    elif kind == "shallow":
        world.git("clone", "-q", "--depth=1", f"file://{world.repo}", source)
    elif kind == "shared":
        world.git("clone", "-q", "--shared", world.repo, source)
    else:
        world.git("clone", "-q", f"--separate-git-dir={world.root}/apart", world.repo, source)
    site.create(source)
    gathered = site.settle("git log; echo 1 > a; git add a; git commit -qm Mine; echo 2 > b")
    assert site.changes(gathered.tree) == {"a": "A", "b": "A"}
    assert find_repository(source).resolve("job") == gathered.head != site.base


def test_the_users_settings_change_no_result(world, site, monkeypatch):
    settings = (
        *("diff.noprefix=true", "diff.external=false", "color.ui=always", "status.branch=true"),
        *("status.showUntrackedFiles=no", "status.showStash=true", "status.renames=copies"),
        *("core.splitIndex=true", "core.untrackedCache=true", "core.ignoreStat=true"),
        *("core.autocrlf=input", "core.safecrlf=true", "index.version=4", "core.abbrev=4"),
        *("diff.ignoreSubmodules=all", "pack.packSizeLimit=1m", "worktree.guessRemote=true"),
    )
    for setting in settings:
        world.git("config", "--global", *setting.split("="))
    monkeypatch.setenv("LANGUAGE", "de")
    site.create()
    gathered = site.settle("git mv app.txt moved; printf 'a\\r\\n' > crlf; echo 1 >> README.md")
    assert site.changes(gathered.tree) == {
        "app.txt": "D",
        "README.md": "M",
        "moved": "A",
        "crlf": "A",
    }
