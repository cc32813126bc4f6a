"""No ref leads to the user's uncommitted work, and no job is given what confinement hides."""

import os
import subprocess

import pytest

from orchestrator import SidebranchError
from tests.proofs.observing import assert_sound, collect_garbage, reachable_text
from tests.support import commands
from tests.support.world import HOLD, wait_until

COMMIT = "git add -A; git commit -qm Work"


@pytest.fixture
def diary(world, edit_line):
    world.write({"diary.txt": "private words\n"})
    edit_line(world, 10, "private edit")


def assert_private(world):
    """`rev-list --all` is what a mirror or bundle takes in. A `git gc` must cost nothing."""
    assert "private" not in reachable_text(world)
    collect_garbage(world)
    assert_sound(world)


def changed(world, job):
    return [each.path for each in world.api.review_job(job.id).files]


@pytest.mark.parametrize(
    "work",
    [COMMIT, "git add -A; git commit -q --amend -m Work", f"git switch -qc mine; {COMMIT}"],
    ids=["commit", "amend", "own branch"],
)
def test_an_agents_commits_lead_no_ref_to_it(either_world, diary, work):
    world = either_world
    job = world.start_held(f'set -e; test -z "$(git status -s)"; cp README.md a; {work}')
    assert_private(world)
    job = world.release(job)
    assert_private(world)
    assert world.git("log", "--format=%s", "--name-only", f"main..{job.branch}") == "Work\n\na"
    job = commands.follow_up(world, job, f"grep -q words diary.txt && touch b && {COMMIT}")
    assert (job.status, changed(world, job)) == ("completed", ["a", "b"])
    assert_private(world)


def test_no_push_mirror_or_bundle_carries_it(world, diary):
    blob = world.git("hash-object", "diary.txt")
    merged = world.api.merge_job(world.run("sed -i s/^3$/job/ app.txt").id)
    world.api.prune_jobs()
    running = world.start_held(f"touch a; {COMMIT}")
    for name, option in (("all", "--all"), ("pushed", "--mirror")):
        world.git("init", "-q", "--bare", world.root / name)
        world.git("push", "-q", option, world.root / name)
    world.git("clone", "-q", "--mirror", "--no-local", world.repo, world.root / "cloned")
    world.git("bundle", "create", world.root / "bundle", "--all")
    world.git("clone", "-q", "--mirror", world.root / "bundle", world.root / "bundled")
    for name in ("all", "pushed", "cloned", "bundled"):
        assert world.git("cat-file", "--batch-all-objects", "--batch-check", cwd=world.root / name)
        assert not world.git("cat-file", "-p", blob, cwd=world.root / name, check=False)
    world.release(running)
    collect_garbage(world)
    world.api.undo_operation(merged.operation_id)
    assert world.read("diary.txt", world.job(merged.job.id).worktree) == "private words\n"


def test_a_change_that_builds_on_it_stays_off_the_branch(either_world, diary):
    world = either_world
    job = world.run(f"echo more >> diary.txt; touch a; {COMMIT}")
    assert_private(world)
    assert world.git("diff", "--name-only", "main", job.branch) == "a"
    assert "+more" in world.git("diff", job.base_commit, job.head_commit)
    world.commit({"mine": "1\n"}, cwd=job.worktree)
    world.git("stash", "-qu", cwd=job.worktree)
    world.git("stash", "drop", cwd=job.worktree)
    assert changed(world, job) == ["a", "diary.txt", "mine"]
    job = commands.follow_up(world, job, "grep -q more diary.txt && touch b")
    later = world.run("touch c", after=[job.id], checks=["grep -q more diary.txt"])
    assert (changed(world, later), later.checks_passed) == (["c"], True)
    assert_private(world)
    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    world.api.merge_job(job.id, strategy="apply")
    assert world.read("diary.txt") == "private words\nmore\n"
    assert_private(world)


def test_a_moved_file_stays_off_the_branch(world, diary):
    job = world.run("mv diary.txt moved.txt; git mv app.txt code.txt")
    assert_private(world)
    assert world.read("moved.txt", job.worktree) == "private words\n"


def test_a_person_and_the_agent_both_commit(confined_world, diary):
    world = confined_world
    job = world.start_held(f"touch a; {COMMIT}")
    world.write({"mine": "1\n"}, job.worktree)
    world.git("add", "mine", cwd=job.worktree)
    world.git("commit", "-qm", "Mine", cwd=job.worktree)
    assert_private(world)
    job = world.release(job)
    assert world.git("log", "--format=%s", f"main..{job.branch}") == "Mine\nWork"


def test_a_commit_of_everything_by_hand_reaches_the_branch_without_it(either_world, diary):
    world, job = either_world, either_world.run("git branch --show-current | tee a")
    assert job.summary == job.branch

    def by_hand(script):
        subprocess.run(["sh", "-ec", script], cwd=job.worktree, check=True)

    def subjects():
        world.api.review_job(job.id)
        assert "private" not in reachable_text(world)
        return world.git("log", "--format=%s", f"main..{job.branch}").split("\n")[:-1]

    by_hand("touch b; git add -A; git commit -qm B; touch staged; git add staged")
    assert "private" not in world.git("log", "-p", "--glob=refs/*")
    assert subjects() == ["B"]
    assert world.git("status", "-s", cwd=job.worktree) == " M app.txt\nA  staged\n?? diary.txt"
    by_hand("sed -i s/^1$/mine/ app.txt; git commit -qa --amend -m Amended")
    assert subjects() == ["Amended"] and "+mine" in world.git("show", job.branch)
    world.api.run_in_job(job.id, "touch c; git add -A; git commit -qm C; git tag c")
    assert "private" not in reachable_text(world)
    by_hand(f"git switch -q {job.branch}; echo more >> diary.txt; touch d; {COMMIT}")
    assert subjects() == ["Work", "C", "Amended"]
    assert world.read("diary.txt", job.worktree) == "private words\nmore\n"
    by_hand("git reset -q --hard HEAD^; git clean -fq")
    assert subjects() == ["C", "Amended"]
    by_hand("git checkout -q HEAD^")
    assert subjects() == ["C", "Amended"]
    world.api.merge_job(job.id, strategy="merge")
    assert_private(world)


def test_the_user_may_switch_to_the_branch_of_a_running_job(world, diary):
    job = world.start_held("touch a")
    world.git("switch", "-q", job.branch)
    world.release(job)
    assert world.git("status", "-s") == " M app.txt\n?? diary.txt"
    world.git("switch", "-q", "main")
    assert (
        changed(world, job) == ["a"] == world.git("diff", "--name-only", "main", job.branch).split()
    )


def test_no_pooled_checkout_leads_to_it(either_world, diary):
    world = either_world
    commands.trust(world, 'setup = "true"\nsetup_inputs = ["lock"]')
    check = f'test -z "$(git status -s)" && git show HEAD:diary.txt && {HOLD}'
    job = world.start("touch a", checks=[check])
    wait_until(lambda: "holding\n" in world.api.get_job_log(job.id).text, "the check to hold")
    assert_private(world)
    for checkout in world.state.glob("worktrees/my-repo/work-*"):
        world.write({"release": ""} if (checkout / "a").exists() else {}, checkout)
    assert world.wait(job.id).checks_passed
    world.run("true")
    wait_until(lambda: not world.processes(), "the refill to end")
    assert "private" not in reachable_text(world)
    taker = world.run('test -z "$(git status -s)" && grep -q words diary.txt && touch b')
    assert "done ahead" in world.api.get_job_log(taker.id).text and changed(world, taker) == ["b"]
    world.api.merge_job(world.run("touch c", checks=["true"]).id, strategy="apply")
    assert_private(world)


def test_before_the_first_commit(empty_world):
    world = empty_world
    world.git("init", "-qb", "main", world.repo, cwd=world.root)
    world.write({"diary.txt": "private words\n"})
    job = world.run(f"touch a; {COMMIT}", checks=["test -e diary.txt"])
    assert_private(world)
    world.api.check_job(job.id)
    world.write({"b": ""}, job.worktree)
    world.api.merge_job(job.id, strategy="apply")
    assert_private(world)
    assert sorted(os.listdir(world.repo)) == [".git", "a", "b", "diary.txt"]


def test_a_job_that_builds_on_it_is_updated_reviewed_and_merged(world, diary):
    job = world.run("echo more >> diary.txt; touch a")
    world.commit({"later": "1\n"})
    job = commands.follow_up(world, job, "test -e later", update=True)
    on_top = world.start_held("grep -q more diary.txt", base=job.head_commit)
    assert_private(world)
    world.release(on_top)
    assert world.git("diff", "--name-only", "main", job.branch) == "a"
    world.git("add", "-A")
    world.git("commit", "-qm", "Mine")
    world.api.merge_job(job.id)
    assert world.git("show", "main:diary.txt") == "private words\nmore"


def test_it_outlives_the_branch_that_it_was_made_on(world, diary):
    world.git("switch", "-qc", "gone")
    world.commit({"only-here": "1\n"})
    job = world.run("touch a")
    operation = world.api.discard_job(job.id).operation_id
    world.git("switch", "-q", "main")
    world.git("branch", "-D", "gone")
    world.git("multi-pack-index", "write")
    assert_private(world)
    world.api.undo_operation(operation)
    assert {"only-here", "diary.txt", "a"} <= set(os.listdir(job.worktree))


def test_a_purge_leaves_the_users_history_whole(world, diary):
    job = world.run("touch a")
    world.api.merge_job(job.id)
    collect_garbage(world)  # the job's pack now has the only copy of the merge
    assert world.cli("discard", "--purge", job.id).returncode == 0
    assert_private(world)
    assert not world.git("cat-file", "-p", world.git("hash-object", "diary.txt"), check=False)


def test_a_repository_in_the_home_folder_gives_away_no_secret_or_state(world, monkeypatch):
    world.repo = world.home
    world.git("init", "-q", "-b", "main")
    world.commit({".aws/config": "committed\n", "README.md": "1\n"})
    world.write({".ssh/id": "k1\n", ".aws/config": "k2\n", ".kube/config": "k3\n", "plan": "1\n"})
    world.write({"vault/token": "k4\n"})
    world.git("add", ".kube/config")
    monkeypatch.setenv("GNUPGHOME", str(world.home / "vault"))
    monkeypatch.setenv("SIDEBRANCH_HOME", str(world.home / "state"))
    world.run("touch first")
    job = world.run("touch second")
    found = world.git("ls-files", "-co", cwd=job.worktree).split()
    assert sorted(found) == [".aws/config", ".gitconfig", "README.md", "plan", "second"]
    assert world.read(".aws/config", job.worktree) == "committed\n"
    assert not world.git("cat-file", "-p", world.git("hash-object", ".ssh/id"), check=False)


def test_a_login_in_the_repositorys_config_is_hidden(confined_world, back_end):
    world = confined_world
    world.git("remote", "add", "origin", "https://me:made-up-1@example.invalid/app")
    world.git("config", "http.https://example.invalid/.extraHeader", "Authorization: made-up-2")
    world.git("config", "credential.helper", "!echo password=made-up-3")
    job = world.run(f"git config -l; cat '{world.repo}/.git/config'; touch a; {COMMIT}")
    assert "=https://example.invalid/app" in job.summary and "made-up" not in job.summary
    assert world.git("log", "-1", "--format=%s", job.branch) == "Work"


def test_too_much_uncommitted_work_is_refused(world):
    for number in range(3):
        world.write({f"dump/{number}": ""})
        os.truncate(world.repo / f"dump/{number}", 90 << 20)
    with pytest.raises(SidebranchError, match=r"at most 250 MiB.*dump \(270 MiB\)") as caught:
        world.start("true")
    assert caught.value.code == "LIMIT_EXCEEDED"
    assert world.run("touch a", base="HEAD").review == "pending"
