"""What lands in the target's history, for each strategy and argument."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.jobs.requests import MergeRequest
from orchestrator.operations.merge_call import merge_many
from orchestrator.service import Service
from sandbox.git import authorship
from tests.support.world import codes, refused

TWO_COMMITS = (
    "echo a > a.txt; git add a.txt; git commit -qm 'Add a';"
    "echo b > b.txt; git add b.txt; git commit -qm 'Add b'"
)


def line(number, text):
    return f"sed '{number}s/.*/{text}/' app.txt > new && mv new app.txt"


def subjects(world, *revisions):
    return world.git("log", "--topo-order", "--format=%s", *revisions).splitlines()


@pytest.mark.quick
def test_a_squash_is_one_commit_of_the_users_and_removes_the_job(either_world):
    world = either_world
    job = world.run(f"# Add two files\n{TWO_COMMITS}")
    world.commit({"other.txt": "other\n"}, "Meanwhile")
    merged = world.api.merge_job(job.id)

    assert merged.commit == world.git("rev-parse", "main")
    assert subjects(world) == ["Add a", "Meanwhile", "Start"]
    assert world.git("log", "-1", "--format=%an %cn|%b") == "Test Test|* Add b"
    assert (world.read("a.txt"), world.git("status", "--porcelain")) == ("a\n", "")
    assert (merged.job.review, merged.job.branch, merged.job.worktree) == ("merged", None, None)
    assert merged.job.last_operation_id == merged.operation_id
    world.assert_nothing_left()
    with refused("NOTHING_TO_MERGE"):
        world.api.merge_job(job.id)


def test_the_message_is_the_agents_own_or_the_one_given(world):
    world.api.merge_job(world.run("touch a; git add a; git commit -qm 'Add a' -m Chatter").id)
    assert world.git("log", "-1", "--format=%B") == "Add a\n\nChatter"
    world.configure("commit_trailers = true")
    job = world.run("touch b")
    world.api.merge_job(job.id, message="# Größe $(x)\n\nWhy")
    assert world.git("log", "-1", "--format=%B") == (
        f"# Größe $(x)\n\nWhy\n\nSidebranch-Job: {job.id}\nSidebranch-Agent: shell"
    )


@pytest.mark.quick
def test_a_merge_commit_keeps_the_jobs_commits(world):
    job = world.run(TWO_COMMITS)
    tip = world.commit({"other.txt": "other\n"})
    world.api.merge_job(job.id, strategy="merge")
    assert world.git("log", "-1", "--format=%P").split() == [tip, job.head_commit]
    assert world.git("status", "--porcelain") == ""


@pytest.mark.quick
def test_apply_leaves_the_changes_unstaged(world, edit_line):
    job = world.run(f"{line(2, 'job')}; echo new > new.txt; rm README.md")
    edit_line(world, 10, "mine")
    index = (world.repo / ".git/index").read_bytes()
    merged = world.api.merge_job(job.id, strategy="apply")

    assert (merged.commit, merged.job.review, subjects(world)) == (None, "applied", ["Start"])
    assert (world.repo / ".git/index").read_bytes() == index
    assert world.git("status", "--porcelain") == " D README.md\n M app.txt\n?? new.txt"
    assert {"job", "mine"} < set(world.read("app.txt").split())


@pytest.mark.quick
@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_only_the_jobs_lines_of_an_edited_file_are_committed(world, edit_line, strategy):
    edit_line(world, 2, "staged")
    world.git("add", "app.txt")
    edit_line(world, 10, "unstaged")
    world.write({"plan.md": "private\n"})
    job = world.run(f"{line(18, 'job')}; git add -A; git commit -qm All")
    world.api.merge_job(job.id, strategy=strategy)

    def added(*command):
        patch = world.git(*command, "-U0").splitlines()
        return [each for each in patch if each.startswith("+") and not each.startswith("+++")]

    assert added("diff", "main~", "main") == ["+job"]
    assert (added("diff", "--cached"), added("diff")) == (["+staged"], ["+unstaged"])
    assert "private" not in world.git("log", "-p", "main")


def test_a_change_to_uncommitted_work_can_be_applied_or_wait_for_its_commit(
    world, edit_line, state_of
):
    edit_line(world, 5, "mine")
    world.write({"plan.md": "private\n"})
    edits, undoes = world.run(line(5, "job")), world.run("rm plan.md; touch done")
    before = state_of(world)
    for job, path in ((edits, "app.txt"), (undoes, "plan.md")):
        review = world.api.review_job(job.id)
        assert [(b.code, b.paths) for b in review.blockers] == [("DEPENDS_ON_UNCOMMITTED", [path])]
        assert review.strategies == ["apply"]
        with refused("DEPENDS_ON_UNCOMMITTED"):
            world.api.merge_job(job.id)
    assert state_of(world) == before

    world.git("commit", "-qam", "Mine")
    world.api.merge_job(edits.id, strategy="merge")
    assert "job" in world.git("show", "main:app.txt")
    assert "private" not in world.git("log", "-p", "main")
    world.api.merge_job(undoes.id, strategy="apply")
    assert world.git("status", "--porcelain") == "?? done"


@pytest.mark.quick
def test_a_conflict_is_refused_and_so_are_the_markers_of_an_update(world, edit_line, state_of):
    job = world.run(line(5, "job"))
    edit_line(world, 5, "main")
    world.git("commit", "-qam", "Main")
    before = state_of(world)
    for strategy in ("squash", "merge", "apply"):
        with refused("MERGE_CONFLICT") as caught:
            world.api.merge_job(job.id, strategy=strategy)
        assert caught.value.details["paths"] == ["app.txt"]
    assert state_of(world) == before

    world.api.follow_up_job(job.id, "true", update=True)
    world.wait(job.id)
    with refused("MERGE_CONFLICT") as caught:
        world.api.merge_job(job.id)
    assert "markers" in caught.value.message
    world.api.follow_up_job(job.id, "grep -v '^[<=>]' app.txt > new; mv new app.txt")
    world.wait(job.id)
    world.api.merge_job(job.id)
    assert world.read("app.txt").split()[4:6] == ["job", "main"]


@pytest.mark.parametrize(("strategy", "keep"), [("squash", False), ("merge", True)])
def test_a_second_merge_lands_only_what_is_new(world, strategy, keep):
    job = world.run(line(5, "one"))
    first = world.api.merge_job(job.id, strategy=strategy, keep=keep)
    assert bool(first.job.worktree) == keep
    assert world.api.review_job(job.id).files == []
    world.api.follow_up_job(job.id, line(5, "two"))
    world.wait(job.id)
    world.api.merge_job(job.id, strategy=strategy)
    assert world.git("diff", "-U0", first.commit, "main").splitlines()[-2:] == ["-one", "+two"]
    assert subjects(world)[0] == line(5, "two")
    world.assert_nothing_left()


@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_some_paths_land_and_the_rest_waits(world, strategy):
    job = world.run("mkdir src; touch src/a 'x*' xy; git mv README.md INTRO.md")
    for paths in (["missing"], [], [""]):
        with refused("INVALID_ARGUMENT"):
            world.api.merge_job(job.id, paths=paths)
    part = world.api.merge_job(job.id, strategy=strategy, paths=["./src/", "x*", "README.md"])

    assert world.git("ls-files").split() == ["INTRO.md", "app.txt", "src/a", "x*"]
    assert "xy" not in world.git("log", "--name-only", "--format=", "main")
    assert (part.job.review, part.job.worktree) == ("pending", job.worktree)
    assert [file.path for file in world.api.review_job(job.id).files] == ["xy"]
    world.api.merge_job(job.id, strategy=strategy)
    assert world.git("diff", "--name-only", part.commit, "main") == "xy"


def test_into_makes_a_branch_without_the_captured_work(world):
    world.write({"plan.md": "private\n"})
    job = world.run("touch a")
    for name in ("a b", "-x", "HEAD", job.branch):
        with refused("INVALID_ARGUMENT"):
            world.api.merge_job(job.id, into=name)
    world.api.merge_job(job.id, into="feature/a")
    assert subjects(world, "feature/a") == ["touch a", "Start"]
    assert world.git("status", "--porcelain", "--branch") == "## main\n?? plan.md"


def test_a_job_without_a_target_needs_into(world):
    world.git("switch", "-q", "--detach")
    job = world.run("touch a")
    assert codes(world.api.review_job(job.id).blockers) == ["INVALID_ARGUMENT"]
    world.api.merge_job(job.id, into="main")
    assert subjects(world, "main") == ["touch a", "Start"]


def test_the_first_commit_of_a_repository_can_be_merged_and_undone(empty_world):
    world = empty_world
    world.repo.mkdir()
    world.git("init", "-q")
    world.write({"plan.md": "private\n"})
    merged = world.api.merge_job(world.run("touch a").id)
    assert (subjects(world), world.git("ls-files")) == (["touch a"], "a")
    assert world.git("status", "--porcelain") == "?? plan.md"
    world.api.undo_operation(merged.operation_id)
    assert world.git("status", "--porcelain", "-b") == "## No commits yet on main\n?? plan.md"


@pytest.mark.quick
def test_a_persons_edits_count_and_expected_head_notices_them(world):
    job = world.run("touch a")
    world.write({"b": "mine\n"}, cwd=job.worktree)
    for head in (job.head_commit, "--nonsense"):
        with refused("HEAD_MOVED"):
            world.api.merge_job(job.id, expected_head=head)
    reviewed = world.api.review_job(job.id).job.head_commit
    assert world.git("rev-parse", job.branch) == job.head_commit
    world.git("add", "b", cwd=job.worktree)
    world.git("commit", "-qm", "Same content", cwd=job.worktree)
    world.api.merge_job(job.id, expected_head=reviewed)
    assert world.read("b") == "mine\n"


def test_unfinished_jobs_and_dry_runs(world, state_of):
    job = world.start_held("touch a")
    with refused("JOB_RUNNING"):
        world.api.merge_job(job.id)
    world.api.kill_job(job.id)
    with refused("JOB_INCOMPLETE"):
        world.api.merge_job(job.id, dry_run=True)
    before = state_of(world)
    dry = world.api.merge_job(job.id, allow_incomplete=True, dry_run=True)
    assert (dry.commit, dry.operation_id, dry.job.review) == (None, None, "pending")
    assert state_of(world) == before
    assert world.api.merge_job(job.id, allow_incomplete=True).commit


def test_other_attempts_go_and_come_back_with_the_merge(world):
    one, other = world.api.start_attempts("echo $SIDEBRANCH_JOB_ID > a", ["shell", "shell"]).jobs
    world.api.await_jobs()
    merged = world.api.merge_job(one.id, discard_other_attempts=True)
    assert world.job(other.id).review == "discarded"
    world.assert_nothing_left()
    undone = world.api.undo_operation(merged.operation_id)
    assert [(job.review, world.read("a", job.worktree)) for job in undone.jobs] == [
        ("pending", f"{one.id}\n"),
        ("pending", f"{other.id}\n"),
    ]


@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_dependencies_land_first(world, strategy):
    first = world.run(line(5, "one"), name="first")
    second = world.run(line(5, "two"), name="second", after=[first.id])
    assert codes(world.api.review_job(second.id).blockers) == ["DEPENDENCY_UNMERGED"]
    assert world.api.review_job(first.id).conflicts_with == []
    with refused("DEPENDENCY_UNMERGED"):
        world.api.merge_job(second.id)

    context = Service(world.repo, "cli").context()
    results = merge_many(
        context, ["second", "nobody", "first"], MergeRequest(strategy=strategy), {}
    )
    assert [name for name, _ in results] == ["nobody", first.id, second.id]
    assert results[0][1].code == "JOB_NOT_FOUND"
    assert world.git("diff", "-U0", "main~", "main").splitlines()[-2:] == ["-one", "+two"]


def test_a_dependency_that_was_squashed_by_hand_counts(world):
    first = world.run(line(5, "one"))
    second = world.run(line(5, "two"), after=[first.id])
    world.git("merge", "--squash", first.branch)
    world.git("commit", "-qm", "By hand")
    world.api.merge_job(second.id)
    assert "two" in world.read("app.txt")


def test_merges_at_once_while_the_user_commits_lose_nothing(world):
    jobs = [world.start(f"touch job-{number}") for number in range(4)]
    world.api.await_jobs()

    def merge(job):
        return world.cli("merge", job.id, "--json")

    commits = 0
    with ThreadPoolExecutor(5) as pool:
        merges = [pool.submit(merge, job) for job in (*jobs, jobs[0])]
        while not all(each.done() for each in merges):
            world.write({"mine": str(commits)})
            # Git itself gives up at once on a lock, as it would beside any other git.
            command = "git add mine && git commit -qm Mine"
            result = subprocess.run(command, shell=True, cwd=world.repo, capture_output=True)
            commits += result.returncode == 0
    failed = [each.result().stdout for each in merges if each.result().returncode]
    assert len(failed) == 1 and "NOTHING_TO_MERGE" in failed[0], failed
    assert sorted(subjects(world)) == ["Mine"] * commits + ["Start"] + [j.prompt for j in jobs]
    assert "job-" not in world.git("log", "--name-only", "--format=", "--grep=Mine")
    assert world.git("status", "--porcelain", "--", "job-*") == ""
    assert len(world.git("ls-files", "job-*").split()) == 4


def script(world, name, text):
    path = world.root / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_the_commit_is_signed_and_a_waiting_signer_is_given_up(world, state_of, monkeypatch):
    world.git("config", "commit.gpgsign", "true")
    world.git("config", "gpg.program", script(world, "signer", "sleep 600"))
    job = world.run("touch a")
    assert job.status == "completed"
    before = state_of(world)
    with monkeypatch.context() as patch, refused("GIT_FAILED") as caught:
        patch.setattr(authorship, "SIGNING_SECONDS", 0.3)
        world.api.merge_job(job.id)
    assert "commit.gpgsign" in caught.value.message
    assert state_of(world) == before

    signs = "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signature"
    script(world, "signer", signs)
    world.api.merge_job(job.id)
    assert re.search("^gpgsig(-sha256)? signature", world.git("cat-file", "-p", "main"), re.M)


def test_no_hook_runs_in_the_users_checkout(either_world):
    world = either_world
    for name in (
        *("pre-commit", "commit-msg", "post-commit", "post-merge", "post-checkout"),
        *("pre-merge-commit", "reference-transaction", "post-index-change"),
    ):
        script(world, f"hooks/{name}", f"touch '{world.root}/hook-ran'; . ./.husky/_/husky.sh")
    world.git("config", "core.hooksPath", str(world.root / "hooks"))
    merged = world.api.merge_job(world.run("touch a").id, strategy="merge", skip_checks=True)
    world.api.undo_operation(merged.operation_id)
    assert not (world.root / "hook-ran").exists()


def test_without_an_identity_the_merge_says_what_to_set(world):
    world.git("config", "--global", "--unset", "user.name")
    job = world.run("touch a")
    assert (job.status, world.api.review_job(job.id).strategies) == ("completed", ["apply"])
    with refused("INVALID_CONFIG") as caught:
        world.api.merge_job(job.id)
    assert "user.name" in caught.value.message and "user.email" not in caught.value.message


@pytest.mark.quick
def test_a_message_for_an_apply_is_named(world):
    merged = world.api.merge_job(world.run("touch a").id, strategy="apply", message="Mine")
    assert codes(merged.job.warnings) == ["ARGUMENT_IGNORED"]
