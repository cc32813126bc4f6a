import shutil

import pytest

from sandbox.git.client import GitError
from sandbox.worktree.create import attach, create_worktree
from sandbox.worktree.write_files import switch_checkout
from tests.support.site import files_under


@pytest.fixture
def site(confined_site):
    return confined_site


def test_everyday_git_works_and_only_the_jobs_branch_moves(world, site):
    world.git("tag", "-am", "First", "v1")
    site.create()

    site.shell(
        "git describe; git log; git blame app.txt; git diff main; echo 1 > a; git add a;"
        "git commit -m One; git commit --amend -m Uno; git revert --no-edit @;"
        "git reset --hard @~;"
        "git switch -c topic main; echo 2 > b; git add b; git commit -m Two; git switch job;"
        "git rebase topic; git branch -d topic; git tag v2 main; git gc -q; git status"
    )
    assert site.close() == {"tags/v2": site.base}
    assert world.git("log", "--format=%s", "job").split() == ["Uno", "Two", "Start"]
    assert world.git("for-each-ref", "--format=%(refname:short)").split() == ["job", "main", "v1"]
    assert world.git("rev-parse", "main") == site.base
    assert site.git("status", "-sb") == "## job"
    assert not site.private.exists()
    world.git("fsck", "--strict")


def test_the_repository_can_not_be_changed(world, site):
    world.write({"app.txt": "stashed"})
    world.git("stash", "-q")
    site.create()
    site.shell("true")
    site.close()
    before = files_under(world.repo)
    attempts = (
        *(f"echo 1 > '{world.repo}/{path}'" for path in ("app.txt", ".git/hooks/pre-commit")),
        *("git config core.hooksPath planted", "git config --global core.pager planted"),
        *("git branch -D main", "git stash clear", "echo 'gitdir: /' > .git", "rm .git"),
        f"git -C '{world.repo}' commit --allow-empty -m Planted",
        f"rm -r '{world.repo}/.git/objects'",
    )
    site.settle("\n".join(f"({attempt}) || true" for attempt in attempts))
    assert files_under(world.repo) == before
    assert "planted" not in site.git("config", "--list")


def test_stashes_and_other_branches_are_handed_back(world, site):
    site.create()
    site.shell(
        "echo first > app.txt; git stash; echo second > app.txt; git stash;"
        "git switch main; git commit --allow-empty -m 'On main'; git switch job"
    )
    elsewhere = site.close()
    assert site.content(elsewhere["stash@{0}"], "app.txt") == "second"
    assert site.content(elsewhere["stash@{1}"], "app.txt") == "first"
    assert world.git("log", "-1", "--format=%s", elsewhere["main"]) == "On main"
    assert (world.git("rev-parse", "main"), world.git("stash", "list")) == (site.base, "")
    assert site.close() == {}


def test_edits_that_an_unfinished_rebase_put_aside_are_handed_back(world, site):
    site.create()
    world.commit({"README.md": "theirs\n"})
    site.shell(
        "echo ours > README.md; git commit -am Mine; echo aside > app.txt;"
        "! git rebase --autostash main"
    )
    assert site.content(site.close()["rebase-merge/autostash"], "app.txt") == "aside"


def test_a_branch_made_symbolic_does_not_move_main(world, site):
    site.create()
    gathered = site.settle(
        "git symbolic-ref refs/heads/job refs/heads/main; git commit --allow-empty -m Mine"
    )
    assert gathered.head != site.base
    assert world.git("rev-parse", "main") == site.base
    assert world.git("symbolic-ref", "-q", "refs/heads/job", check=False) == ""


def test_a_commit_that_a_person_made_meanwhile_is_not_overwritten(world, site):
    site.create()
    site.shell("git commit --allow-empty -m Agent")
    theirs = world.commit({"person": "1"}, "Person", cwd=site.path)
    elsewhere = site.close()
    assert world.git("rev-parse", "job") == theirs
    assert site.git("log", "-1", "--format=%H %s") == f"{elsewhere['job']} Agent"


def test_the_worktree_is_locked_only_during_the_run(world, site):
    worktree = site.create()
    site.shell("true")
    assert "locked" in world.git("worktree", "list")
    assert worktree.lock_reason is None
    site.close()
    assert "locked" not in world.git("worktree", "list")
    world.git("worktree", "lock", "--reason=mine", site.path)
    site.settle("true")
    assert worktree.lock_reason == "mine"


def test_the_users_gc_during_the_run_does_no_harm(world, site):
    site.create()
    site.shell("echo 1 > a; git add a; git commit -m Mine")
    world.git("gc", "-q", "--prune=now")
    site.close()
    assert site.content("job", "a") == "1"


def test_settings_that_depend_on_the_place_still_hold(world, site):
    world.write(
        {"work.inc": '[user]\nname = "At \\"Work\\" Name"\n[x "a.b"]\nflag\n'}, cwd=world.home
    )
    world.git("config", "--global", f"includeIf.gitdir:{world.repo}/.path", "work.inc")
    world.git("config", "commit.gpgsign", "true")
    world.write({".git/info/exclude": "private\n"})
    site.create()
    script = "touch private; git add -A; git commit -q --allow-empty -m Mine; git config x.a.b.flag"
    assert site.shell(script) == "true"
    site.close()
    assert world.git("show", "--format=%an", "job") == 'At "Work" Name'


def test_a_filter_script_in_the_worktree_runs_confined(world, site):
    marker = world.home / "escaped"
    world.git("config", "filter.tidy.clean", "sh tidy.sh")
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    site.create()
    gathered = site.settle(
        f"echo 'touch {marker}; tr a-z A-Z' > tidy.sh; echo '*.txt filter=tidy' > .gitattributes;"
        "echo staged > b.txt; git add b.txt; echo quiet > a.txt"
    )
    assert site.content(gathered.tree, "a.txt") == "QUIET"

    switch_checkout(site.worktree.checkout, gathered.tree, gathered.index_tree, site.confinement)
    attach(site.worktree, "job", site.base)
    assert not marker.exists()


def test_a_filter_script_in_a_jobs_commit_runs_confined_at_checkout(world, site):
    marker = world.home / "escaped"
    site.create()
    script = f"touch {marker}; tr a-z A-Z"
    commit = world.commit({".gitattributes": "z filter=tidy\n", "tidy.sh": script, "z": "quiet"})
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    path, options = site.root / "again", {"source": None, "spares": None}
    create_worktree(site.repository, path, "again", commit, confinement=site.confinement, **options)
    assert world.read("z", path) == "QUIET"
    assert world.git("status", "-sb", cwd=path) == "## again\n M z"
    assert not marker.exists()


@pytest.mark.parametrize(
    "damage",
    ["echo '[' > config", "rm config", "rm index", "rm -rf ./*", "touch index.lock HEAD.lock"],
)
def test_damage_to_the_private_directory_loses_no_file(site, damage):
    site.create()
    gathered = site.settle(
        "echo 1 > a; git add a; git commit -m Mine; echo 2 > b;"
        f'cd "$(git rev-parse --git-dir)"; {damage}'
    )
    assert site.changes(gathered.tree) == {"a": "A", "b": "A"}


def test_a_corrupt_object_is_refused_and_the_runs_data_is_kept(world, site):
    site.create()
    site.shell(
        "echo 1 > a; git add a; git commit -m Mine; id=$(git rev-parse @:a);"
        'rm -f "$(git rev-parse --git-dir)"/objects/*/"${id#??}"'
    )
    with pytest.raises(GitError):
        site.close()
    assert world.git("rev-parse", "job") == site.base
    assert site.private.exists()


def test_commits_come_back_even_if_the_worktree_was_deleted(world, site):
    site.create()
    site.shell("echo 1 > a; git add a; git commit -m Mine")
    shutil.rmtree(site.path)
    site.close()
    assert site.content("job", "a") == "1"
