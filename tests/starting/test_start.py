"""Where a job starts, and what is refused before anything is written."""

from pathlib import Path

import pytest

from orchestrator import Orchestrator
from orchestrator.service import Service
from orchestrator.starting.starting_point import start_from
from tests.support.meddling import named_commits
from tests.support.stand_in import install_claude
from tests.support.world import SIDEBRANCH, codes, refused


def changed(world, job):
    return world.git("diff", "--name-only", job.base_commit, job.head_commit).splitlines()


@pytest.mark.quick
def test_the_agent_sees_uncommitted_work_that_is_not_in_its_branch(either_world):
    world = either_world
    world.write({"plan.md": "the plan\n", "README.md": "# Staged\n"})
    world.git("add", "README.md")
    untouched = {name: (world.repo / ".git" / name).read_bytes() for name in ("index", "config")}

    job = world.run("cat plan.md README.md; echo new > new.txt")

    assert (job.status, job.review, job.target) == ("completed", "pending", "main")
    assert job.summary == "the plan\n# Staged"
    assert world.git("diff", "--name-only", "main", job.branch) == "new.txt"
    assert (job.files_changed, job.insertions, job.deletions) == (1, 1, 0)
    assert (job.cost_usd, job.cost_source, job.usage, job.warnings) == (None, None, None, [])
    assert world.git("status", "--short", cwd=job.worktree) == " M README.md\n?? plan.md"
    assert untouched == {name: (world.repo / ".git" / name).read_bytes() for name in untouched}


def test_a_change_to_an_uncommitted_file_keeps_it_on_the_branch_with_a_warning(world):
    world.write({"draft.md": "one\n"})
    job = world.run("echo two >> draft.md")
    assert codes(job.warnings) == ["BRANCH_HOLDS_UNCOMMITTED"]
    assert (job.insertions, changed(world, job)) == (1, ["draft.md"])


@pytest.mark.parametrize(
    "moves",
    [
        "git add -A; git commit -q --amend -m Amended",
        "git checkout -q --detach; git add -A; git commit -qm Detached",
        "git switch -qc elsewhere; git add -A; git commit -qm Switched",
    ],
    ids=["amend", "detach", "switch"],
)
def test_the_change_is_gathered_wherever_the_agent_left_head(either_world, moves):
    world = either_world
    world.write({"plan.md": "the plan\n"})
    job = world.run(f"set -e; echo a > a.txt; {moves}; echo b > b.txt")
    assert job.status == "completed", job.error
    assert world.git("diff", "--name-only", "main", job.branch).splitlines() == ["a.txt", "b.txt"]
    assert world.git("branch", "--show-current", cwd=job.worktree) == ""  # plan.md is uncommitted
    assert world.git("rev-parse", "HEAD", cwd=job.worktree) == world.git("rev-parse", job.branch)


def test_the_agents_commits_keep_their_messages(either_world):
    world = either_world
    world.write({"plan.md": "the plan\n"})
    job = world.run(
        "for n in 1 2; do echo $n > $n.txt; git add $n.txt; git commit -qm Add-$n; done"
    )
    assert world.git("log", "--format=%s", f"main..{job.branch}") == "Add-2\nAdd-1"


def test_a_read_job_sees_uncommitted_work_as_uncommitted_and_cannot_write(confined_world):
    world = confined_world
    world.write({"README.md": "# Edited\n"})
    job = world.run("git status --short; touch x || echo refused", access="read")
    assert (job.summary.split(), job.review) == (["M", "README.md", "refused"], "empty")


def test_a_reader_with_no_shell_is_given_the_uncommitted_diff(world, monkeypatch):
    install_claude(world, monkeypatch)
    world.write({"README.md": "# Edited\n"})
    seen = world.share_folder() / "seen"
    world.run(f'$ echo "$prompt" > {seen}; reply 0 Fine', agent="claude", access="read")
    assert "> -# Example\n> +# Edited\n" in world.read(seen)


@pytest.mark.quick
def test_an_empty_job_leaves_nothing(either_world):
    world = either_world
    world.write({"plan.md": "the plan\n", ".gitignore": "__pycache__\n"})
    job = world.run("mkdir __pycache__; touch __pycache__/x.pyc")
    assert (job.review, job.branch, job.worktree) == ("empty", None, None)
    assert codes(job.warnings) == ["NO_OUTPUT"]
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    world.assert_nothing_left()


def test_a_job_that_made_only_ignored_files_waits_for_a_decision(world):
    world.commit({".gitignore": "*.csv\n"})
    job = world.run("echo 1 > report.csv; echo done")
    assert (job.review, codes(job.warnings)) == ("pending", ["IGNORED_FILES"])
    assert world.read("report.csv", job.worktree) == "1\n"


def test_work_that_a_confined_agent_stashed_is_kept(confined_world):
    world = confined_world
    job = world.run("echo changed > README.md; git stash")
    assert (job.review, codes(job.warnings)) == ("pending", ["WORK_ELSEWHERE"])
    assert world.git("stash", "list") == ""
    assert "+changed" in world.git("log", *named_commits(job), "-p", "-m")


def test_the_agent_starts_in_the_callers_subfolder(world):
    (world.repo / "empty/deep").mkdir(parents=True)
    job = world.run("touch here", cwd="empty/deep")
    assert changed(world, job) == ["empty/deep/here"]


def test_a_base_leaves_out_uncommitted_work_and_may_be_only_on_the_remote(world):
    world.git("update-ref", "refs/remotes/origin/topic", "HEAD")
    world.commit({"later.txt": "later\n"})
    world.write({"plan.md": "the plan\n"})
    job = world.run("ls", base="topic")
    assert (job.summary.split(), job.target) == (["README.md", "app.txt"], "topic")


def test_a_remotes_branch_as_the_base_lands_on_the_branch_of_that_name(world):
    start = world.git("rev-parse", "HEAD")
    pushed = world.commit({"theirs.txt": ""})
    world.git("branch", "ahead", world.commit({"mine.txt": ""}))
    world.git("branch", "behind", start)
    world.git("tag", "v1", pushed)
    world.git("remote", "add", "origin", "../nowhere")
    world.git("config", "remote.team/a.url", "../nowhere")
    for name in ("origin/main", "origin/fix/x", "origin/ahead", "origin/behind", "team/a/topic"):
        world.git("update-ref", f"refs/remotes/{name}", pushed)
    world.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/ahead")
    context = Service(world.repo, "cli").context()
    for base, target, warnings in [
        ("origin/fix/x", "fix/x", []),
        ("refs/remotes/origin/ahead", "ahead", []),
        ("origin", "ahead", []),
        ("origin/behind", "behind", ["TARGET_BEHIND"]),
        ("team/a/topic", "topic", []),
        ("topic", "topic", []),
        ("origin/behind~0", "main", []),
        ("v1", "main", []),
    ]:
        point = start_from(context, context.checkout(), base)
        found = (point.lineage.base, point.target, codes(point.warnings))
        assert found == (pushed, target, warnings), base

    world.api.merge_job(world.run("touch new", base="origin/fix/x").id)
    assert world.git("rev-parse", "fix/x^") == pushed and not (world.repo / "new").exists()


def test_a_repository_with_no_commit_runs_a_job_and_merges_it(empty_world):
    world = empty_world
    world.repo.mkdir()
    world.git("init", "-q")
    world.api.merge_job(world.run("echo 1 > first.txt").id)
    assert world.git("log", "--format=%s") == "echo 1 > first.txt"
    assert (world.read("first.txt"), world.git("status", "--short")) == ("1\n", "")


def test_a_job_started_in_another_jobs_worktree_gets_its_own(world):
    first = world.run("echo 1 > one.txt")
    second = world.run("cat one.txt > two.txt", cwd=first.worktree)
    assert (changed(world, second), second.target) == (["two.txt"], first.branch)
    assert not Path(first.worktree, "two.txt").exists()


def test_a_scratch_job_needs_no_repository(empty_world):
    api = Orchestrator(empty_world.home)
    job = api.start_job("echo 1 > a.txt", agent="shell", scratch=True).job
    [job] = api.await_jobs([job.id]).jobs
    assert empty_world.read("a.txt", job.worktree) == "1\n"


@pytest.mark.parametrize("prompt", ["--help", "/clear", "é" * (1 << 19)], ids=["-", "/", "1MiB"])
def test_a_prompt_reaches_the_agent_intact(world, prompt):
    world.configure('[agents.copy]\ncommand = ["cp", "{prompt_file}", "seen.txt"]\n')
    job = world.run(prompt, agent="copy")
    assert world.read("seen.txt", job.worktree) == prompt


def test_an_agent_is_told_where_its_copy_of_a_named_path_is(world):
    world.configure('[agents.echo]\ncommand = ["cat", "{prompt_file}"]\n')
    job = world.run(f"Edit {world.repo}/app.txt", agent="echo")
    assert f"Use your copy of them, in {world.state}/worktrees/" in job.summary


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"agent": "nobody"}, "AGENT_NOT_FOUND"),
        ({"agent": "codex"}, "AGENT_NOT_FOUND"),
        ({"agent": None}, "AGENT_NOT_FOUND"),
        ({"fallback": ["gemini"]}, "AGENT_NOT_FOUND"),
        ({"cwd": "../home"}, "NOT_A_REPOSITORY"),
        ({"cwd": "missing"}, "NOT_A_REPOSITORY"),
        ({"base": "--nowhere"}, "INVALID_ARGUMENT"),
        ({"target": "a..b"}, "INVALID_ARGUMENT"),
        ({"model": "-x"}, "INVALID_ARGUMENT"),
        ({"colour": "red"}, "INVALID_ARGUMENT"),
        ({"after": ["0badf00d"]}, "JOB_NOT_FOUND"),
        ({"access": "read"}, "ACCESS_DENIED"),
        ({"timeout_seconds": 86_401}, "LIMIT_EXCEEDED"),
        ({"prompt": "x" * ((4 << 20) + 1)}, "LIMIT_EXCEEDED"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else value,
)
def test_bad_input_is_refused_and_leaves_nothing(unconfined_world, arguments, code):
    world = unconfined_world
    with refused(code):
        world.api.start_job(**{"prompt": "true", "agent": "shell", **arguments})
    assert world.api.find_jobs(all_repos=True).jobs == []
    assert world.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (b"max_runing = 2", "max_runing: unknown key"),
        (b'max_running = "2"', "max_running"),
        (b"[agents.x]\ncommand = 'x'", "agents.x.command"),
        (b"max_running = ", "not valid TOML"),
        ("max_running = 2".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_names_its_file_and_fault(world, text, named):
    world.config.write_bytes(text)
    with refused("INVALID_CONFIG") as caught:
        world.start("true")
    assert named in caught.value.message
    assert str(world.config) in caught.value.message


def test_a_config_saved_on_windows_reads_the_same(world):
    world.config.write_bytes(b'\xef\xbb\xbfconfinement = "off"\r\nbranch_prefix = "jobs/"\r\n')
    assert world.run("touch a", name="Café fix").branch.startswith("jobs/cafe-fix-")


def test_a_job_cannot_start_jobs_but_its_tests_can_with_a_home_of_their_own(world):
    start = f"{SIDEBRANCH} run --agent shell --json true"
    job = world.run(f'env -i HOME="$HOME" PATH="$PATH" {start} | grep -o ACCESS_DENIED')
    assert job.summary == "ACCESS_DENIED"
    job = world.run(f'SIDEBRANCH_HOME="$TMPDIR/own" {start} > /dev/null && echo ran')
    assert job.summary == "ran"


@pytest.mark.quick
def test_the_calls_model_wins_over_the_default_agents(world):
    agent = '[agents.mine]\ncommand = ["echo", "{model}"]\n'
    world.configure(f'default_agent = "mine:usual"\n{agent}')
    job = world.run("Do it", agent=None, model="chosen")
    assert (job.summary, job.warnings) == ("chosen", [])
    job = world.run("Do it", agent="mine:own", model="chosen")
    assert (job.summary, codes(job.warnings)) == ("own", ["ARGUMENT_IGNORED"])


@pytest.mark.quick
@pytest.mark.parametrize(
    "given",
    [{"model": "m"}, {"reasoning_effort": "high"}, {"max_cost_usd": 1}, {"fix_attempts": 1}],
)
def test_an_argument_that_has_no_effect_is_named(world, given):
    [warning] = world.run("echo done", **given).warnings
    assert warning.code == "ARGUMENT_IGNORED" and next(iter(given)) in warning.message
