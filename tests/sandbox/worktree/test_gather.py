import os
import shutil

import pytest

from sandbox.git.client import GitError
from sandbox.git.repository import find_repository
from sandbox.worktree.create import attach
from sandbox.worktree.gather import without_paths
from tests.support.jobless import ODD_NAMES, files_under
from tests.support.tools import require


def test_an_untouched_worktree_is_its_commit(jobless):
    jobless.create()
    gathered = jobless.settle("true")
    assert (gathered.head, gathered.branch) == (jobless.base, "job")
    assert [gathered.tree] == [gathered.index_tree] == jobless.repository.trees(jobless.base)
    assert not jobless.rescued.exists()


def test_committed_staged_and_unstaged_work_is_told_apart(world, jobless):
    world.commit({".gitignore": "build/\n*.log\n"})
    jobless.create()
    gathered = jobless.settle(
        "echo 1 > committed; git add committed; git commit -qm Mine;"
        "echo 2 > staged; git add staged; echo 3 >> staged; echo 4 > intended; git add -N intended;"
        "rm README.md; chmod +x app.txt; ln -s app.txt link; mkdir build; touch build/x a.log"
    )
    assert jobless.changes(gathered.head) == {"committed": "A"}
    assert jobless.content(gathered.index_tree, "staged") == "2"
    assert jobless.content(gathered.tree, "staged") == "2\n3"
    assert jobless.changes(gathered.tree) == {
        **dict.fromkeys(["committed", "staged", "intended", "link"], "A"),
        "README.md": "D",
        "app.txt": "M",
    }
    assert gathered.ignored == ["a.log", "build/"]
    world.git("fsck", "--strict", "--no-dangling", gathered.tree, gathered.index_tree)


def test_gathering_moves_no_ref_and_no_index(world, jobless):
    worktree = jobless.create()
    jobless.settle("echo 1 > staged; git add staged; echo 2 > new; echo 3 >> app.txt")
    before = files_under(worktree.git_dir), world.git("for-each-ref")
    jobless.gather()
    assert (files_under(worktree.git_dir), world.git("for-each-ref")) == before


def test_a_running_agents_commits_and_files_can_be_gathered(jobless):
    jobless.create()
    jobless.shell("echo 1 > a; git add a; git commit -qm Mine; echo 2 > b; git add b; echo 3 > c")
    gathered = jobless.gather()
    assert jobless.changes(gathered.head) == {"a": "A"}
    assert set(jobless.changes(gathered.index_tree)) == {"a", "b"}
    assert jobless.content(gathered.tree, "b") == "2"
    assert jobless.content(gathered.tree, "c") == "3"


@pytest.mark.parametrize("also", ["", "echo 1 > other; git add other"], ids=["alone", "staged"])
def test_an_edit_that_keeps_size_and_time_is_seen(world, jobless, also):
    world.git("config", "core.trustctime", "false")
    worktree = jobless.create()
    jobless.shell(also)
    jobless.close()
    path = jobless.path / "README.md"
    os.utime(path, (1000, 1000))
    jobless.git("update-index", "--refresh")
    path.write_text("# Changed\n")
    for each in (path, worktree.git_dir / "index"):
        os.utime(each, (1000, 1000))
    for _ in range(2):
        assert jobless.content(jobless.gather().tree, "README.md") == "# Changed"
        attach(worktree, "job", jobless.repository.commit(jobless.base, [], "Same"))


def test_files_that_were_read_once_are_not_read_again(world, plain_jobless):
    jobless, count = plain_jobless, world.root / "count"
    world.git("config", "filter.count.clean", f"echo >> {count}; cat")
    world.commit({".gitattributes": "app.txt filter=count\n"})
    worktree = jobless.create()
    os.utime(jobless.path / "app.txt", (1000, 1000))
    jobless.git("update-index", "--refresh")
    os.utime(worktree.git_dir / "index", (1000, 1000))
    world.write({"new": "1"}, cwd=jobless.path)
    count.unlink()
    assert jobless.gather() == jobless.gather()
    assert count.read_text() == "\n"


def test_files_folders_and_links_can_swap_places(world, jobless):
    world.commit({"was-folder/a": "a", "now-link/b": "b", "was-file": "c"})
    jobless.create()
    gathered = jobless.settle(
        "rm -r was-folder now-link was-file; echo 1 > was-folder; ln -s /etc now-link;"
        "mkdir was-file; echo 2 > was-file/d; mkfifo pipe"
    )
    assert jobless.changes(gathered.tree) == {
        **dict.fromkeys(["was-folder/a", "now-link/b", "was-file"], "D"),
        **dict.fromkeys(["was-folder", "now-link", "was-file/d"], "A"),
    }


def test_odd_names_are_gathered_as_they_are(world, jobless):
    jobless.create()
    world.write(dict.fromkeys(ODD_NAMES, "1"), cwd=jobless.path)
    assert set(jobless.changes(jobless.gather().tree)) == set(ODD_NAMES)
    gathered = jobless.settle("git add -A")
    assert set(jobless.changes(gathered.index_tree)) == set(ODD_NAMES)
    for name in ODD_NAMES:
        rest = without_paths(jobless.repository, gathered.tree, [name])
        assert set(jobless.changes(rest)) == set(ODD_NAMES) - {name}


def test_huge_new_files_and_names_that_git_refuses_are_left_out(jobless):
    jobless.create()
    gathered = jobless.settle("truncate -s 2G huge.bin; echo 1 > small; echo 2 > git~1")
    assert gathered.left_out == ["huge.bin", "git~1"]
    assert jobless.changes(gathered.tree) == {"small": "A"}


def test_excluded_files_enter_no_tree_even_when_forced(jobless):
    jobless.create()
    gathered = jobless.settle(
        "mkdir keys; echo a > .env; echo b > keys/1; echo c > keys/2; echo d > keys.txt;"
        "git add -f .env keys/1",
        exclude=[".env", "keys/1", "keys/2"],
    )
    assert jobless.changes(gathered.tree) == {"keys.txt": "A"}
    assert jobless.changes(gathered.index_tree) == {}


@pytest.mark.parametrize("leave", ["--detach", "-c topic"])
def test_the_real_head_is_gathered_wherever_it_went(world, jobless, leave):
    jobless.create()
    gathered = jobless.settle(f"git switch -q {leave}; echo 1 > a; git add a; git commit -qm Mine")
    assert jobless.changes(gathered.head) == {"a": "A"}
    assert gathered.branch != "job"
    assert world.git("rev-parse", "job") == jobless.base


def test_a_branch_with_no_commit_is_gathered(jobless):
    jobless.create()
    gathered = jobless.settle("git checkout -q --orphan fresh; echo 1 > a")
    assert jobless.changes(gathered.tree) == {"a": "A"}


def test_a_conflict_is_gathered_with_its_markers(world, jobless):
    world.git("switch", "-qc", "other")
    world.commit({"README.md": "theirs\n", "app.txt": "theirs\n"})
    world.git("switch", "-q", "main")
    jobless.create()
    gathered = jobless.settle(
        "echo ours > README.md; git rm -q app.txt; git commit -qam Mine;"
        "! git merge other; rm app.txt"
    )
    assert gathered.unmerged == ["README.md", "app.txt"]
    assert "<<<<<<<" in jobless.content(gathered.tree, "README.md")
    assert jobless.changes(gathered.tree) == {"README.md": "M", "app.txt": "D"}


@pytest.mark.parametrize("options", [[], ["--sparse-index"], ["--no-cone"]], ids=str)
def test_absent_files_of_a_sparse_checkout_are_not_deleted(world, jobless, options):
    world.commit({"in/a": "a", "out/b": "b", "out/c": "c"})
    world.git("sparse-checkout", "set", *options, "in")
    jobless.create()
    assert not (jobless.path / "out").exists()
    gathered = jobless.settle(
        'test -z "$(git status -s)"; echo 1 > in/a; git commit -qam Mine;'
        "mkdir out; echo 2 > out/b; echo 3 > out/new"
    )
    assert jobless.changes(gathered.tree) == {"in/a": "M", "out/b": "M", "out/new": "A"}


def test_an_agent_that_narrows_the_checkout_deletes_nothing(world, jobless):
    world.commit({"in/a": "a", "out/b": "b"})
    jobless.create()
    gathered = jobless.settle("git sparse-checkout set in; test ! -e out")
    assert jobless.changes(gathered.tree) == {}


@pytest.mark.parametrize(
    "script",
    [
        "git init -q sub",
        "git init -q sub; git -C sub commit -q --allow-empty -m In",
        "git init -q sub; git -C sub commit -q --allow-empty -m In; git add sub; git commit -m O",
    ],
    ids=["new", "with a commit", "committed as a gitlink"],
)
def test_a_nested_repositorys_files_count_and_its_history_is_saved(jobless, script):
    jobless.create()
    jobless.shell(f"{script}; echo 1 > sub/a; git init -q sub/deep; echo 2 > sub/deep/b")
    jobless.close()
    looked = jobless.gather()
    assert (jobless.path / "sub/.git").exists()
    gathered = jobless.gather(rescue_to=jobless.rescued)
    assert gathered.nested == looked.nested == ["sub", "sub/deep"]
    assert jobless.changes(gathered.tree) == {"sub/a": "A", "sub/deep/b": "A"}
    assert looked.tree == gathered.tree == jobless.gather().tree
    assert not list(jobless.path.glob("sub/**/.git"))
    assert len(list(jobless.rescued.glob("nested/*/0/HEAD"))) == 2


def test_a_repository_started_in_a_tracked_folder_is_set_aside(world, jobless):
    world.commit({"src/a": "a"})
    jobless.create()
    for _ in range(2):
        gathered = jobless.settle("cd src; git init -q; git add a; git commit -qm In")
        assert (gathered.nested, jobless.changes(gathered.tree)) == (["src"], {})
    for number in "01":
        assert world.git("log", "--format=%s", cwd=jobless.rescued / "nested/src" / number) == "In"


def test_a_nested_repositorys_config_never_runs(world, jobless):
    marker = jobless.path / "ran"
    jobless.create()
    jobless.settle(
        "git init -q sub; cd sub; echo '* filter=x' > .gitattributes; git add .; git commit -qm In;"
        "cd ..; git add sub; cd sub; echo >> .gitattributes;"
        f"git config filter.x.clean 'touch {marker}; cat';"
        f"git config core.fsmonitor 'touch {marker}'"
    )
    jobless.gather()
    jobless.git("status")
    world.git("status", cwd=jobless.path / "sub")
    assert not marker.exists()


@pytest.mark.parametrize("fault", ["gone", "another repository", "a repository of its own"])
def test_a_broken_git_file_never_leads_to_another_repository(world, jobless, fault):
    other = world.make_repo(world.state)
    jobless.create()
    (jobless.path / ".git").unlink()
    if fault == "another repository":
        world.write({".git": f"gitdir: {other}/.git\n"}, cwd=jobless.path)
    elif fault == "a repository of its own":
        jobless.git("init", "-q")
    before = files_under(other / ".git")
    world.write({"new": "1"}, cwd=jobless.path)
    gathered = jobless.gather(rescue_to=jobless.rescued)
    assert (gathered.branch, jobless.changes(gathered.tree)) == ("job", {"new": "A"})
    assert files_under(other / ".git") == before
    assert jobless.git("branch", "--show-current") == "job"


def test_a_worktree_that_git_has_forgotten_is_an_error(jobless):
    shutil.rmtree(jobless.create().git_dir)
    with pytest.raises(GitError, match="is not a worktree of"):
        jobless.gather()


def test_git_variables_of_the_caller_are_ignored(world, jobless, monkeypatch):
    other = world.make_repo(world.root / "other")
    jobless.create()
    jobless.shell("echo 1 > a; git add a; git commit -qm Mine; echo 2 > b")
    before = files_under(other)
    for name, value in {"DIR": ".git", "WORK_TREE": ".", "INDEX_FILE": ".git/index"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(other / value))
    jobless.close()
    assert set(jobless.changes(jobless.gather().tree)) == {"a", "b"}
    assert files_under(other) == before


def test_lfs_content_reaches_the_repository(world, jobless):
    require("git-lfs")
    world.git("lfs", "install", "--skip-repo")
    world.commit({".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old content"})
    hooks = files_under(world.repo / ".git/hooks")
    jobless.create()
    gathered = jobless.settle(
        "rm old.bin; git checkout -q old.bin; grep -q 'old content' old.bin;"
        "printf one > one.bin; git add .; git commit -qm Mine; printf two > two.bin"
    )
    assert jobless.content(gathered.tree, "two.bin").startswith("version https://git-lfs")
    assert files_under(world.repo / ".git/hooks") == hooks
    world.git("read-tree", "-u", "--reset", gathered.tree)
    assert (world.read("one.bin"), world.read("two.bin")) == ("one", "two")


def test_a_required_clean_filter_is_never_bypassed(world, jobless):
    world.git("config", "filter.rot.clean", "tr a-z n-za-m")
    world.git("config", "filter.rot.required", "true")
    world.commit({".gitattributes": "*.secret filter=rot\n"})
    jobless.create()
    assert jobless.content(jobless.settle("echo abc > a.secret").tree, "a.secret") == "nop"
    world.git("config", "filter.rot.clean", "no-such-program")
    with pytest.raises(GitError, match="rot"):
        jobless.gather()


def test_a_filter_finds_its_key_in_the_git_directory(world, jobless):
    world.write({".git/git-crypt/key": "the key\n"})
    needs_key = 'test -f "$(git rev-parse --git-dir)/git-crypt/key" && tr a-z n-za-m'
    for name, value in {"clean": needs_key, "smudge": needs_key, "required": "true"}.items():
        world.git("config", f"filter.crypt.{name}", value)
    world.commit({".gitattributes": "*.secret filter=crypt\n", "a.secret": "abc\n"})
    jobless.create()
    gathered = jobless.settle("cp a.secret b.secret; git add b.secret; cp a.secret c.secret")
    assert [jobless.content(gathered.tree, f"{name}.secret") for name in "abc"] == ["nop"] * 3


@pytest.mark.parametrize("kind", ["bare", "shallow", "shared", "sha256", "separate"])
def test_other_kinds_of_repository(world, jobless, kind):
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
    jobless.create(source)
    gathered = jobless.settle("git log; echo 1 > a; git add a; git commit -qm Mine; echo 2 > b")
    assert jobless.changes(gathered.tree) == {"a": "A", "b": "A"}
    assert find_repository(source).resolve("job") == gathered.head != jobless.base


def test_the_users_settings_change_no_result(world, jobless, monkeypatch):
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
    jobless.create()
    gathered = jobless.settle("git mv app.txt moved; printf 'a\\r\\n' > crlf; echo 1 >> README.md")
    assert jobless.changes(gathered.tree) == {
        "app.txt": "D",
        "README.md": "M",
        "moved": "A",
        "crlf": "A",
    }
