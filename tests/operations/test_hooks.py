"""The user's git hooks run at a merge and a publish, and count as checks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.publishing.conftest import origin  # noqa: F401
from tests.support import commands
from tests.support.world import codes, refused, wait_until

NO_BAD = "! git diff --cached --name-only | grep bad"


def hook(world, path, text, *, commit=False):
    path = path if "/" in str(path) else f".git/hooks/{path}"
    world.write({path: f"#!/bin/sh\n{text}\n"})
    (world.repo / path).chmod(0o755)
    if commit:
        world.commit({path: world.read(path)})


def output_of(caught):
    return "".join(each["output"] for each in caught.value.details["checks"])


def test_a_refusal_stops_the_merge_and_the_agents_own_commit(either_world):
    world = either_world
    hook(world, "pre-commit", NO_BAD)
    job = world.run("touch bad; git add bad; git commit -qm Bad || echo refused")
    assert "refused" in job.summary
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(job.id)
    assert output_of(caught) == "bad\n" and not (world.repo / "bad").exists()
    assert "CHECKS_SKIPPED" in codes(world.api.merge_job(job.id, skip_checks=True).job.warnings)


@pytest.mark.parametrize("strategy", ["squash", "merge"])
def test_hooks_run_in_gits_order_on_the_target_and_change_the_message(world, strategy):
    note = 'echo "$(basename "$0") $2" >> "$TMPDIR/ran"'
    for name in ("pre-commit", "pre-merge-commit", "prepare-commit-msg"):
        hook(world, name, note)
    hook(world, "commit-msg", '(echo; cat "$TMPDIR/ran"; git branch --show-current) >> "$1"')
    world.api.merge_job(world.run("touch a").id, strategy=strategy, message="Mine")
    between = ["pre-merge-commit", "prepare-commit-msg", "merge"]
    between = between if strategy == "merge" else ["prepare-commit-msg", "message"]
    assert world.git("log", "-1", "--format=%B").split() == ["Mine", "pre-commit", *between, "main"]


@pytest.mark.parametrize("kind", ["tracked", "husky", "linked", "pre-commit", "elsewhere"])
def test_a_job_can_not_swap_the_hook_for_its_own(confined_world, kind):
    world, script = confined_world, ".githooks/pre-commit"
    if kind == "tracked":
        world.git("config", "core.hooksPath", ".githooks")
    elif kind == "husky":
        world.git("config", "core.hooksPath", ".husky/_")
        world.write({".husky/_/.gitignore": "*"})
        hook(world, ".husky/_/pre-commit", 'sh "$(dirname "$0")/../pre-commit"')
        script = ".husky/pre-commit"
    elif kind == "linked":
        (world.repo / ".git/hooks/pre-commit").symlink_to(f"../../{script}")
    else:
        script, folder = ".pre-commit-config.yaml", ".git/hooks"
        if kind == "elsewhere":
            world.git("config", "core.hooksPath", folder := world.root / "hooks")
        hook(world, f"{folder}/pre-commit", f"sh {script}")
    hook(world, f"./{script}", NO_BAD, commit=True)
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(world.run(f"touch bad; echo true > {script}").id)
    assert output_of(caught) == "bad\n"


def test_a_hook_is_confined_and_what_it_fixes_lands(confined_world):
    world = confined_world
    hook(world, "pre-commit", f"touch '{world.repo}/out'; sed -i s/x/y/ a; git add a")
    world.api.merge_job(world.run("echo x > a").id)
    assert (world.git("show", "main:a"), world.git("status", "--short")) == ("y", "")


def test_what_a_hook_does_with_git_stays_out_of_the_repository(unconfined_world):
    world = unconfined_world
    hook(
        world,
        "pre-commit",
        "git update-ref HEAD $(git commit-tree -m Hooked HEAD:); git tag hooked",
    )
    world.api.merge_job(world.run("touch a").id)
    assert "hooked" not in world.git("log", "--all", "--oneline", "--decorate").lower()


def test_each_commit_of_a_batch_meets_the_hooks(world):
    jobs = [world.run(f"touch {name}").id for name in ("a", "bad", "c")]
    hook(world, "pre-commit", NO_BAD)
    hook(world, "commit-msg", 'git diff --cached --name-only > "$1"')
    results = world.api.merge_jobs(jobs).results
    assert [each.error and each.error["code"] for each in results] == [None, "CHECKS_FAILED", None]
    assert world.git("log", "--format=%s").split() == ["c", "a", "Start"]


@pytest.mark.parametrize("how", ["merge", "publish"])
def test_the_commits_that_we_made_for_a_job_meet_the_message_hooks(world, origin, how):  # noqa: F811
    hook(world, "commit-msg", 'grep -q ^ok "$1" && echo Seen >> "$1"')
    job = world.run("touch a; git add a; git commit -qm 'ok, the agent'; touch b")
    job = commands.follow_up(world, job, "ok=1; touch c")
    if how == "merge":
        tip = world.api.merge_job(job.id, strategy="merge", message="ok, mine").commit + "^2"
    else:
        tip = world.api.publish_job(job.id).commit
    *messages, _ = world.git("log", "-3", "--format=%B%x00", tip).split("\0")
    last, refused_one, first = (each.split() for each in messages)
    assert (first, last) == (["ok,", "the", "agent", "Seen"], ["ok=1;", "touch", "c", "Seen"])
    assert (refused_one[0], refused_one[-1]) == ("ok,", "Seen")


def test_a_result_holds_until_the_hook_changes(world):
    job = world.run("touch bad")
    hook(world, "pre-commit", NO_BAD)
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id)
    assert codes(world.api.review_job(job.id).blockers) == ["CHECKS_FAILED"]
    hook(world, "pre-commit", "true")
    hook(world, "commit-msg", ': > "$1"')
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(job.id)
    assert output_of(caught) == "The message is empty.\n"
    hook(world, "commit-msg", "echo it''s run")
    assert world.api.review_job(job.id).blockers == []
    world.api.merge_job(job.id, dry_run=True)
    world.api.merge_job(job.id)
    assert world.api.get_job_log(job.id).text.count("its run") == 1


def test_without_a_hook_to_run_a_merge_starts_no_task(world):
    hook(world, "pre-push", "exit 1")
    world.write({".git/hooks/pre-commit": "exit 1"})  # git passes over one that is not executable
    job = world.run("touch a")
    world.api.merge_job(job.id)
    assert "hook" not in world.api.get_job_log(job.id).text


def test_a_publish_meets_the_hooks_of_a_commit_and_a_push(world, origin):  # noqa: F811
    job = world.run("touch a")
    hook(world, "pre-push", 'echo "$@"; cat; exit 1')
    with refused("CHECKS_FAILED") as caught:
        world.api.publish_job(job.id, branch="fix")
    remote, url, _, commit, ref, old = output_of(caught).split()
    assert (remote, url, ref, set(old)) == ("origin", "../origin.git", "refs/heads/fix", {"0"})
    assert world.git("branch", cwd=origin) == "* main"
    assert world.api.publish_job(job.id, skip_checks=True).commit == commit

    job = world.run("echo x > b")
    hook(world, "pre-push", "true")
    hook(world, "pre-commit", "sed -i s/x/y/ b")
    hook(world, "commit-msg", 'echo Hooked > "$1"')
    pushed = world.api.publish_job(job.id, squash=True).commit
    assert world.git("show", "-s", "--format=%s", pushed, f"{pushed}:b", cwd=origin) == "Hooked\ny"


def test_a_hook_in_the_closed_home_runs_for_the_agent_and_the_merge(confined_world):
    world = confined_world
    world.git("config", "--global", "core.hooksPath", "~/my hooks")
    hook(world, world.home / "my hooks/pre-commit", NO_BAD)
    job = world.run("touch bad; git add bad; git commit -qm Bad || echo refused")
    assert "refused" in job.summary
    with refused("CHECKS_FAILED") as caught:
        world.api.merge_job(job.id)
    assert output_of(caught) == "bad\n"


def test_the_hook_of_a_target_that_is_not_checked_out(world):
    world.git("config", "core.hooksPath", ".githooks")
    world.git("switch", "-qc", "release")
    hook(world, ".githooks/pre-commit", NO_BAD, commit=True)
    world.git("switch", "-q", "main")
    job = world.run("touch bad")
    with refused("CHECKS_FAILED"):
        world.api.merge_job(job.id, into="release")
    world.api.merge_job(job.id)


def test_the_first_commit_of_a_repository_meets_a_hook_from_the_config(empty_world):
    world = empty_world
    world.git("init", "-q", world.repo, cwd=world.root)
    job = world.run("touch a")
    world.git("config", "hook.mine.event", "commit-msg")
    world.git("config", "hook.mine.command", "git diff --cached --name-only >")
    world.api.merge_job(job.id)
    assert world.git("log", "--format=%s") == "a"


def test_a_kill_calls_off_a_publish_that_waits_for_a_hook(world, origin):  # noqa: F811
    job = world.run("touch a")
    hook(world, "pre-push", "echo wai''ting; sleep 600")
    with ThreadPoolExecutor() as pool, refused("INTERRUPTED"):
        publishing = pool.submit(world.api.publish_job, job.id)
        wait_until(lambda: "waiting" in world.api.get_job_log(job.id).text)
        world.api.kill_job(job.id)
        publishing.result()
    assert world.git("branch", cwd=origin) == "* main"
