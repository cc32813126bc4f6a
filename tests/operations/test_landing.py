"""What a merge does to the user's checkout."""

import os
import shutil

import pytest

from sandbox.landing import transaction
from tests.support.world import refused


@pytest.mark.quick
def test_changes_elsewhere_and_the_stash_stay_as_they_are(world, edit_line):
    job = world.run("echo job > job.txt")
    world.git("config", "merge.autoStash", "true")
    edit_line(world, 1, "stashed")
    world.git("stash")
    edit_line(world, 2, "staged")
    world.git("add", "app.txt")
    edit_line(world, 9, "unstaged")
    world.write({"untracked": "u", "announced": "a"})
    world.git("add", "-N", "announced")

    def seen():
        commands = (["status", "--porcelain"], ["diff"], ["diff", "--cached"], ["stash", "list"])
        return [world.git(*command) for command in commands]

    before = seen()
    world.api.merge_job(job.id)
    assert world.git("diff-files", "--name-only", "job.txt") == ""
    assert (seen(), world.read("job.txt")) == (before, "job\n")


@pytest.mark.parametrize("place", ["another worktree", "nowhere"])
def test_it_lands_wherever_the_target_is(world, place):
    job = world.run("touch a")
    world.git("switch", "-qc", "elsewhere")
    other = world.root / "other"
    if place != "nowhere":
        world.git("worktree", "add", "-q", str(other), "main")
    merged = world.api.merge_job(job.id)

    assert world.git("rev-parse", "main") == merged.commit
    assert world.git("status", "--porcelain", "-b") == "## elsewhere"
    assert not (world.repo / "a").exists()
    if place != "nowhere":
        assert world.git("status", "--porcelain", "-b", "--ignored", cwd=other) == "## main"
        assert (other / "a").exists()


def test_a_bare_clone_and_a_separate_git_dir_work(empty_world):
    world = empty_world
    origin = world.make_repo(world.root / "origin", f"--separate-git-dir={world.root}/data")
    world.git("clone", "-q", "--bare", str(origin), "bare.git", cwd=world.root)
    world.git("worktree", "add", "-q", str(world.repo), "main", cwd=world.root / "bare.git")
    for folder in (world.repo, origin):
        world.api.merge_job(world.run("touch a", cwd=str(folder)).id)
        assert world.git("status", "--porcelain", cwd=folder) == ""
        assert (folder / "a").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("command", "mine", "path"),
    [
        ("echo job > .env; git add -f .env", {".env": "secret"}, ".env"),
        ("ln -s /usr/lib node_modules", {"node_modules/left/index.js": "x"}, "node_modules"),
        ("mkdir notes; touch notes/a", {"notes": "a file"}, "notes"),
        ("echo job > new.txt", {"new.txt": "job\n"}, "new.txt"),
        ("rm README.md", {"README.md": "edited\n"}, "README.md"),
        ("rm -r src; touch src", {"src/.env": "secret"}, "src"),
    ],
)
def test_the_users_files_are_never_replaced(world, state_of, command, mine, path):
    world.commit({".gitignore": ".env\nnode_modules/\n", "src/a": "a\n"})
    job = world.run(command)
    world.write(mine)
    before = state_of(world)
    review = world.api.review_job(job.id)
    assert [(each.code, each.paths) for each in review.blockers] == [("LOCAL_CHANGES", [path])]
    assert review.strategies == []
    for strategy in ("squash", "apply"):
        with refused("LOCAL_CHANGES") as caught:
            world.api.merge_job(job.id, strategy=strategy)
        assert str(world.repo) in caught.value.message and path in caught.value.message
    assert state_of(world) == before
    if path == "node_modules":
        assert "SYMLINK_LEAVES_REPOSITORY" in [each.code for each in review.job.warnings]


@pytest.mark.quick
def test_nothing_is_written_through_a_link(world, state_of):
    world.commit({"src/a": "a\n"})
    edits, adds = world.run("echo job > src/a"), world.run("touch src/b")
    outside = world.root / "outside"
    shutil.move(world.repo / "src", outside)
    (world.repo / "src").symlink_to(outside)
    for job in (edits, adds):
        with refused("LOCAL_CHANGES"):
            world.api.merge_job(job.id)
    assert (os.listdir(outside), world.read("a", outside)) == (["a"], "a\n")


def test_a_checkout_in_the_middle_of_something_is_refused(world, state_of):
    job = world.run("touch a")
    world.git("switch", "-qc", "side")
    world.commit({"README.md": "side\n"})
    world.git("switch", "-q", "main")
    world.commit({"README.md": "main\n"})
    world.commit({"more": ""})
    for activity, begin, end in (
        ("merge", ["merge", "side"], ["merge", "--abort"]),
        ("rebase", ["rebase", "side"], ["rebase", "--abort"]),
        ("cherry-pick", ["cherry-pick", "side"], ["cherry-pick", "--abort"]),
        ("bisect", ["bisect", "start", "main", "main~2"], ["bisect", "reset"]),
    ):
        world.git(*begin, check=False)
        before = state_of(world)
        with refused("LOCAL_CHANGES") as caught:
            world.api.merge_job(job.id)
        assert f"middle of a {activity}" in caught.value.message
        assert state_of(world) == before
        world.git(*end)
    assert world.api.merge_job(job.id).commit


def test_odd_names_kinds_and_modes_land_and_are_undone(world, state_of):
    odd = ["café.txt", "報告.md", "-rf", "a b", "[x]*", "new\nline", os.fsdecode(b"\xff.txt")]
    world.commit({"folder/inner/a": "a\n", "file": "f\n", "run.sh": "s\n", "private": "p\n"})
    (world.repo / "private").chmod(0o600)
    job = world.run(
        "rm -r folder file; ln -s app.txt folder; mkdir file; touch file/b; chmod +x run.sh;"
        "echo more >> private"
    )
    world.write(dict.fromkeys(odd, "odd\n"), cwd=job.worktree)
    files = state_of(world)[0]
    merged = world.api.merge_job(job.id)

    assert world.git("status", "--porcelain") == ""
    assert all(world.read(name) == "odd\n" for name in odd)
    assert (world.repo / "folder").is_symlink() and os.access(world.repo / "run.sh", os.X_OK)
    assert (world.repo / "private").stat().st_mode & 0o777 == 0o600
    world.api.undo_operation(merged.operation_id)
    assert (state_of(world)[0], world.git("status", "--porcelain")) == (files, "")


def test_edits_follow_a_rename_on_either_side(world, edit_line):
    renames, edits = world.run("git mv app.txt moved.txt"), world.run("echo job >> README.md")
    edit_line(world, 3, "mine")
    world.git("mv", "README.md", "INTRO.md")
    world.api.merge_job(renames.id)
    world.api.merge_job(edits.id)
    assert "mine" in world.read("moved.txt") and "job" in world.read("INTRO.md")
    assert world.git("status", "--porcelain") == "R  README.md -> INTRO.md\n M moved.txt"


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_an_edit_that_git_overlooks_is_not_overwritten(world, edit_line, state_of, flag):
    job = world.run("echo job >> app.txt")
    world.git("update-index", flag, "app.txt")
    edit_line(world, 1, "hidden")
    before = state_of(world)
    with refused("LOCAL_CHANGES"):
        world.api.merge_job(job.id)
    assert state_of(world) == before


def test_what_a_sparse_checkout_leaves_out_stays_out(world):
    world.commit({"in/a": "a\n", "out/b": "b\n", "out/c": "c\n"})
    job = world.run("echo job >> in/a; echo job >> out/b")
    world.git("sparse-checkout", "set", "in")
    world.api.merge_job(job.id)
    assert world.git("show", "main:out/b") == "b\njob" and world.read("in/a") == "a\njob\n"
    assert world.git("status", "--porcelain") == "" and not (world.repo / "out").exists()


def test_files_pass_the_filters_and_a_failing_one_changes_nothing(world, state_of):
    world.git("config", "filter.case.clean", "tr a-z A-Z")
    world.git("config", "filter.case.required", "true")
    world.git("config", "filter.case.smudge", "tr A-Z a-z")
    job = world.run("echo '*.case filter=case' > .gitattributes; echo text > z.case; touch a")
    world.git("config", "filter.case.smudge", "false")
    before = state_of(world)
    with refused("GIT_FAILED"):
        world.api.merge_job(job.id)
    assert state_of(world) == before

    world.git("config", "filter.case.smudge", "tr A-Z a-z")
    world.api.merge_job(job.id)
    assert (world.git("show", "main:z.case"), world.read("z.case")) == ("TEXT", "text\n")


def test_another_gits_index_lock_is_waited_for_and_left(world, state_of, monkeypatch):
    job = world.run("touch a")
    (world.repo / ".git/index.lock").touch()
    monkeypatch.setattr(transaction, "LOCK_SECONDS", 0.1)
    before = state_of(world)
    with refused("LOCAL_CHANGES"):
        world.api.merge_job(job.id)
    assert state_of(world) == before


@pytest.mark.quick
@pytest.mark.parametrize("meanwhile", ["saves", "commits"])
def test_what_the_user_does_during_the_merge_is_kept(world, edit_line, monkeypatch, meanwhile):
    job = world.run("echo job >> app.txt; echo job >> README.md")
    lock_index, done = transaction.LandingTransaction.lock_index, []

    def interfere(self):
        if not done:
            done.append(edit_line(world, 1, "typed just now"))
            if meanwhile == "commits":
                world.git("commit", "-qam", "Just now")
        lock_index(self)

    monkeypatch.setattr(transaction.LandingTransaction, "lock_index", interfere)
    world.api.merge_job(job.id)
    assert world.read("app.txt").splitlines()[::20] == ["typed just now", "job"]
    assert world.git("status", "--porcelain") == ("" if meanwhile == "commits" else " M app.txt")


def test_a_sha256_repository_with_a_split_index(empty_world, edit_line):
    world = empty_world
    world.make_repo(world.repo, "--object-format=sha256")
    world.git("config", "core.splitIndex", "true")
    world.git("update-index", "--split-index")
    edit_line(world, 1, "mine")
    for into in ("main", "new"):
        merged = world.api.merge_job(world.run("echo job >> app.txt").id, into=into)
        assert world.git("show", f"{into}:app.txt").split()[::20] == ["1", "job"]
        world.api.undo_operation(merged.operation_id)
        assert world.git("diff", "--numstat", "HEAD") == "1\t1\tapp.txt"
