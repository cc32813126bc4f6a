"""The commands as a script uses them: in a pipe."""

import json
import re
import subprocess
from datetime import date

import pytest

from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.spending import record_spending
from tests.cli.support import as_json, refusal
from tests.support.commands import trust
from tests.support.world import HOLD, SIDEBRANCH

SHELL = ("--agent", "shell")


@pytest.mark.cold
def test_run_review_merge_and_undo(world):
    before = world.git("rev-parse", "HEAD")
    result = world.cli("run", "echo new > new.txt; echo Made it", *SHELL, "--name", "add")
    assert result.returncode == 0
    assert "Made it" in result.stderr, "progress"
    assert all(part in result.stdout for part in ("Made it", "new.txt", "sidebranch merge"))
    assert "\x1b" not in result.stdout + result.stderr

    job = world.job("add")
    assert world.cli("list").stdout.split("\t")[:4] == [job.id, "add", "completed", "pending"]
    assert as_json(world, "show", job.id[:5]) == world.api.review_job(job.id).model_dump(
        mode="json"
    )
    assert world.cli("path", "add").stdout == f"{job.worktree}\n"

    assert "would merge" in world.cli("merge", "add", "--dry-run").stdout
    assert world.git("rev-parse", "HEAD") == before
    merged = as_json(world, "merge", "add", "-m", "Add a file")
    assert world.git("log", "-1", "--format=%H %s") == f"{merged['commit']} Add a file"
    assert "no worktree" in refusal(world, "path", "add")["message"]
    assert world.cli("history").stdout.split("\t")[:2] == [merged["operation_id"], "merge"]

    assert world.cli("undo").returncode == 0
    assert world.git("rev-parse", "HEAD") == before
    operations = as_json(world, "history")["operations"]
    assert [each["undone"] for each in operations if each["kind"] == "merge"] == [True]


@pytest.mark.quick
def test_a_failed_job_or_check_exits_1(world):
    assert as_json(world, "run", "exit 3", *SHELL, status=1)["job"]["exit_code"] == 3
    result = world.cli("run", "touch a", *SHELL, "-n", "a", "--check", "echo 2 tests broke; false")
    assert result.returncode == 1
    assert "│ 2 tests broke" in result.stdout and "sidebranch merge" not in result.stdout
    assert world.cli("wait", "a").returncode == 1
    refused = world.cli("merge", "a")
    assert refused.returncode == 1
    assert "│ 2 tests broke" in refused.stderr and "--skip-checks" in refused.stderr


def test_a_prompt_comes_from_stdin_up_to_the_limit(world):
    prompt = "echo né > a # " + "x" * 300
    job = as_json(world, "run", "-", *SHELL, stdin=prompt)["job"]
    assert world.cli("log", job["id"], "--part", "prompt").stdout == prompt
    assert refusal(world, "run", "-", *SHELL, stdin="x" * (5 << 20))["code"] == "LIMIT_EXCEEDED"


def test_detach_wait_and_kill(world):
    job_id = world.cli("run", "touch a; sleep 600", *SHELL, "--detach").stdout.strip()
    assert as_json(world, "wait", "--timeout-seconds", "0.1", status=1)["pending_ids"] == [job_id]
    assert "Stopped" in world.cli("kill", job_id).stdout
    assert world.job(job_id).status == "killed"
    assert as_json(world, "wait") == {"jobs": [], "pending_ids": []}


def test_log_follows_to_the_end_and_pages_as_json(world):
    job = world.start(f"seq 5000; {HOLD}")
    command = [SIDEBRANCH, "log", job.id, "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        seen = next(each for each in process.stdout if "holding" in each)
        assert seen and process.poll() is None
        world.release(world.job(job.id))
        process.stdout.read()
    assert process.returncode == 0
    pages = map(json.loads, world.cli("log", job.id, "-f", "--json").stdout.splitlines())
    whole = world.cli("log", job.id).stdout
    assert "".join(page["text"] for page in pages) == whole and "4999" in whole


def test_attempts_are_compared_and_one_is_kept(world):
    jobs = as_json(world, "run", "echo $SIDEBRANCH_JOB_ID > who", *SHELL, *SHELL)["jobs"]
    first, second = (job["id"] for job in jobs)
    table = world.cli("compare", first, second).stdout
    assert all(part in table for part in (first, second, "who"))
    assert world.cli("merge", second, "--discard-other-attempts").returncode == 0
    assert world.read("who") == f"{second}\n"
    world.assert_nothing_left()


def test_follow_up_shows_only_its_own_activity(world):
    job = world.run("echo one | tee a")
    result = world.cli("follow-up", job.id, "echo two | tee b")
    assert result.returncode == 0
    assert "two" in result.stderr and "\none" not in result.stderr
    assert world.job(job.id).files_changed == 2


def test_merging_several_lands_what_it_can(world):
    one, rival, other = (world.start(c) for c in ("echo 1 > a", "echo 2 > a", "echo 3 > b"))
    world.api.await_jobs()
    results = as_json(world, "merge", one.id, rival.id, other.id, status=1)["results"]
    codes = {each["job_id"]: each.get("error", {}).get("code") for each in results}
    assert codes == {one.id: None, rival.id: "MERGE_CONFLICT", other.id: None}
    assert (world.read("a"), world.read("b")) == ("1\n", "3\n")
    assert f"follow-up {rival.id} --update" in world.cli("wait", rival.id).stdout


def test_discarding_several_goes_on_past_a_refusal_and_purge_is_final(world):
    job = world.run("touch a")
    missing, discarded = as_json(world, "discard", "nothing", job.id, status=1)["results"]
    assert missing["error"]["code"] == "JOB_NOT_FOUND"
    assert discarded["job"]["review"] == "discarded"
    assert "Purged" in world.cli("discard", job.id, "--purge").stdout
    assert refusal(world, "undo", discarded["operation_id"])["code"] == "CANNOT_UNDO"
    assert job.id not in world.git("for-each-ref")


def test_checkout_then_prune_after_a_merge_by_hand(world):
    job = world.run("touch a")
    assert world.cli("checkout", job.id).returncode == 0
    assert world.git("branch", "--show-current") == job.branch
    world.git("switch", "main")
    world.git("merge", job.branch)
    assert "Would remove 1 job" in world.cli("prune", "--dry-run").stdout
    assert "Removed 1 job" in world.cli("prune").stdout
    world.assert_nothing_left()


def test_a_piped_diff_is_a_patch_whatever_the_settings(world):
    job = world.run(r"printf '\0\1' > bin; printf '\033[2J\377\n' > '[x]*'; echo 21 >> app.txt")
    for setting in ("color.ui always", "diff.noprefix true", "diff.external false"):
        world.git("config", *setting.split())
    patch = subprocess.run([SIDEBRANCH, "diff", job.id], capture_output=True, check=True).stdout
    subprocess.run(["git", "-C", world.repo, "apply", "--index"], input=patch, check=True)
    assert world.git("diff", "--cached", "--name-only", job.head_commit) == ""
    assert world.cli("diff", job.id, "[x]*", "--name-only").stdout == "[x]*\n"
    assert "no changes in those paths" in world.cli("diff", job.id, "README.md").stderr


def test_cost_keeps_unknown_apart_from_zero(world):
    store = Context.at(Home.find()).store
    job = store.get(world.run("true").id)
    store.database.execute("DELETE FROM spending")
    for job.id, job.run.agent, job.run.cost_usd in (
        ("a", "claude", 0.25),
        ("b", "claude", None),
        ("c", "codex", 0.0),
        ("d", "agy", None),
    ):
        record_spending(store, job)
    report = as_json(world, "cost")
    assert report["total"] == {"cost_usd": 0.25, "runs": 4, "unknown_runs": 2}
    costs = {each["agent"]: each["cost_usd"] for each in report["by_agent"]}
    assert costs == {"agy": None, "claude": 0.25, "codex": 0.0}
    assert [each["day"] for each in report["by_day"]] == [date.today().isoformat()]
    rows = [each.split() for each in world.cli("cost").stdout.splitlines()]
    assert ["agy", "unknown", "1", "1"] in rows and ["codex", "$0.00", "1"] in rows


@pytest.mark.quick
def test_other_peoples_text_is_shown_as_it_is(world):
    job = world.run("echo job > merge_job")
    world.commit({"merge_job": "main\n"})
    told = world.cli("merge", job.id).stderr
    assert "in merge_job." in told and re.search(r"`sidebranch follow-up \w{8} --update`", told)
    trust(world, 'setup = "echo unknown option skip_checks in follow_up_job {check}; false"\n')
    shown = world.cli("show", world.run("true").id).stdout
    assert "unknown option skip_checks in follow_up_job {check}\n" in shown.replace(" [SETUP", "\n")
