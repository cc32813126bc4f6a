import shutil

import pytest

from sandbox.git.client import GitError
from sandbox.worktree.create import attach, create_worktree
from sandbox.worktree.write_files import switch_checkout
from tests.support.jobless import files_under


@pytest.fixture
def jobless(confined_jobless):
    return confined_jobless


def test_everyday_git_works_and_only_the_jobs_branch_moves(world, jobless):
    world.git("tag", "-am", "First", "v1")
    jobless.create()

    jobless.shell(
        "git describe; git log; git blame app.txt; git diff main; echo 1 > a; git add a;"
        "git commit -m One; git commit --amend -m Uno; git revert --no-edit @;"
        "git reset --hard @~;"
        "git switch -c topic main; echo 2 > b; git add b; git commit -m Two; git switch job;"
        "git rebase topic; git branch -d topic; git tag v2 main; git gc -q; git status"
    )
    assert jobless.close() == {"tags/v2": jobless.base}
    assert world.git("log", "--format=%s", "job").split() == ["Uno", "Two", "Start"]
    assert world.git("for-each-ref", "--format=%(refname:short)").split() == ["job", "main", "v1"]
    assert world.git("rev-parse", "main") == jobless.base
    assert jobless.git("status", "-sb") == "## job"
    assert not jobless.private.exists()
    world.git("fsck", "--strict")


def test_the_repository_can_not_be_changed(world, jobless):
    world.write({"app.txt": "stashed"})
    world.git("stash", "-q")
    jobless.create()
    jobless.shell("true")
    jobless.close()
    before = files_under(world.repo)
    attempts = (
        *(f"echo 1 > '{world.repo}/{path}'" for path in ("app.txt", ".git/hooks/pre-commit")),
        *("git config core.hooksPath planted", "git config --global core.pager planted"),
        *("git branch -D main", "git stash clear", "echo 'gitdir: /' > .git", "rm .git"),
        f"git -C '{world.repo}' commit --allow-empty -m Planted",
        f"rm -r '{world.repo}/.git/objects'",
    )
    jobless.settle("\n".join(f"({attempt}) || true" for attempt in attempts))
    (world.repo / ".git/worktrees/job/sidebranch-hooks-path").unlink()  # ours, for its next run
    assert files_under(world.repo) == before
    assert "planted" not in jobless.git("config", "--list")


def test_stashes_and_other_branches_are_handed_back(world, jobless):
    jobless.create()
    jobless.shell(
        "echo first > app.txt; git stash; echo second > app.txt; git stash;"
        "git switch main; git commit --allow-empty -m 'On main'; git switch job"
    )
    elsewhere = jobless.close()
    assert jobless.content(elsewhere["stash@{0}"], "app.txt") == "second"
    assert jobless.content(elsewhere["stash@{1}"], "app.txt") == "first"
    assert world.git("log", "-1", "--format=%s", elsewhere["main"]) == "On main"
    assert (world.git("rev-parse", "main"), world.git("stash", "list")) == (jobless.base, "")
    assert jobless.close() == {}


def test_edits_that_an_unfinished_rebase_put_aside_are_handed_back(world, jobless):
    jobless.create()
    world.commit({"README.md": "theirs\n"})
    jobless.shell(
        "echo ours > README.md; git commit -am Mine; echo aside > app.txt;"
        "! git rebase --autostash main"
    )
    assert jobless.content(jobless.close()["rebase-merge/autostash"], "app.txt") == "aside"


def test_a_branch_made_symbolic_does_not_move_main(world, jobless):
    jobless.create()
    gathered = jobless.settle(
        "git symbolic-ref refs/heads/job refs/heads/main; git commit --allow-empty -m Mine"
    )
    assert gathered.head != jobless.base
    assert world.git("rev-parse", "main") == jobless.base
    assert world.git("symbolic-ref", "-q", "refs/heads/job", check=False) == ""


def test_a_commit_that_a_person_made_meanwhile_is_not_overwritten(world, jobless):
    jobless.create()
    jobless.shell("git commit --allow-empty -m Agent")
    theirs = world.commit({"person": "1"}, "Person", cwd=jobless.path)
    elsewhere = jobless.close()
    assert world.git("rev-parse", "job") == theirs
    assert jobless.git("log", "-1", "--format=%H %s") == f"{elsewhere['job']} Agent"


def test_the_worktree_is_locked_only_during_the_run(world, jobless):
    worktree = jobless.create()
    jobless.shell("true")
    assert "locked" in world.git("worktree", "list")
    assert worktree.lock_reason is None
    jobless.close()
    assert "locked" not in world.git("worktree", "list")
    world.git("worktree", "lock", "--reason=mine", jobless.path)
    jobless.settle("true")
    assert worktree.lock_reason == "mine"


def test_the_users_gc_during_the_run_does_no_harm(world, jobless):
    jobless.create()
    jobless.shell("echo 1 > a; git add a; git commit -m Mine")
    world.git("gc", "-q", "--prune=now")
    jobless.close()
    assert jobless.content("job", "a") == "1"


def test_settings_that_depend_on_the_place_still_hold(world, jobless):
    world.write(
        {"work.inc": '[user]\nname = "At \\"Work\\" Name"\n[x "a.b"]\nflag\n'}, cwd=world.home
    )
    world.git("config", "--global", f"includeIf.gitdir:{world.repo}/.path", "work.inc")
    world.git("config", "commit.gpgsign", "true")
    world.write({".git/info/exclude": "private\n"})
    jobless.create()
    script = "touch private; git add -A; git commit -q --allow-empty -m Mine; git config x.a.b.flag"
    assert jobless.shell(script) == "true"
    jobless.close()
    assert world.git("show", "--format=%an", "job") == 'At "Work" Name'


def test_a_filter_script_in_the_worktree_runs_confined(world, jobless):
    marker = world.home / "escaped"
    world.git("config", "filter.tidy.clean", "sh tidy.sh")
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    jobless.create()
    gathered = jobless.settle(
        f"echo 'touch {marker}; tr a-z A-Z' > tidy.sh; echo '*.txt filter=tidy' > .gitattributes;"
        "echo staged > b.txt; git add b.txt; echo quiet > a.txt"
    )
    assert jobless.content(gathered.tree, "a.txt") == "QUIET"

    switch_checkout(
        jobless.worktree.checkout, gathered.tree, gathered.index_tree, jobless.confinement
    )
    attach(jobless.worktree, "job", jobless.base)
    assert not marker.exists()


def test_a_filter_script_in_a_jobs_commit_runs_confined_at_checkout(world, jobless):
    marker = world.home / "escaped"
    jobless.create()
    script = f"touch {marker}; tr a-z A-Z"
    commit = world.commit({".gitattributes": "z filter=tidy\n", "tidy.sh": script, "z": "quiet"})
    world.git("config", "filter.tidy.smudge", "sh tidy.sh")
    path, options = jobless.root / "again", {"source": None}
    create_worktree(
        jobless.repository, path, "again", commit, confinement=jobless.confinement, **options
    )
    assert world.read("z", path) == "QUIET"
    assert world.git("status", "-sb", cwd=path) == "## again\n M z"
    assert not marker.exists()


@pytest.mark.parametrize(
    "damage",
    ["echo '[' > config", "rm config", "rm index", "rm -rf ./*", "touch index.lock HEAD.lock"],
)
def test_damage_to_the_private_directory_loses_no_file(jobless, damage):
    jobless.create()
    gathered = jobless.settle(
        "echo 1 > a; git add a; git commit -m Mine; echo 2 > b;"
        f'cd "$(git rev-parse --git-dir)"; {damage}'
    )
    assert jobless.changes(gathered.tree) == {"a": "A", "b": "A"}


def test_a_corrupt_object_is_refused_and_the_runs_data_is_kept(world, jobless):
    jobless.create()
    jobless.shell(
        "echo 1 > a; git add a; git commit -m Mine; id=$(git rev-parse @:a);"
        'rm -f "$(git rev-parse --git-dir)"/objects/*/"${id#??}"'
    )
    with pytest.raises(GitError):
        jobless.close()
    assert world.git("rev-parse", "job") == jobless.base
    assert jobless.private.exists()


def test_commits_come_back_even_if_the_worktree_was_deleted(world, jobless):
    jobless.create()
    jobless.shell("echo 1 > a; git add a; git commit -m Mine")
    shutil.rmtree(jobless.path)
    jobless.close()
    assert jobless.content("job", "a") == "1"
