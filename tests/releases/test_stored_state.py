"""What a release stored opens whole today, and the jobs that it left running finish.

Opening a release takes a second, so each test does several things with it.
"""

import json
import shutil
from datetime import timedelta

import pytest

from tests.releases import stored
from tests.support.tools import require
from tests.support.world import codes, refused

pytestmark = pytest.mark.parametrize("release", stored.RELEASES)

# Today's code words these itself.
WORDING = ("blockers[].message", "warnings[].message", "structured.note")
VERDICT = ("warnings", "checks", "checks_passed", "blockers", "strategies")
# A hash of the time of creation, which moves with the day.
MOVED = ("requestId",)
# These come about when a job is recovered, which is today.
RECOVERY = ("finished_at", "duration_ms", "head_commit", "error.message")


@pytest.fixture
def open_release(release, empty_world, monkeypatch):
    def open_release(days_ago=0):
        monkeypatch.setenv("PATH", stored.install_agents(empty_world))
        day = stored.today() - timedelta(days_ago)
        return empty_world, stored.unpack(release, empty_world, day)

    return open_release


@pytest.fixture
def old(open_release):
    return open_release()[0]


def changed(world, job):
    return world.git("diff", "--name-only", job.base_commit, job.head_commit).split()


def landed(world, name, **arguments):
    """Merge a job, and return the files of the commit that landed."""
    before = world.git("rev-parse", "main")
    while (result := world.api.merge_job(name, **arguments)).pending:
        pass  # each call waits for the checks
    assert (result.job.review, result.job.worktree) == ("merged", None)
    assert world.git("rev-parse", "main") == result.commit
    return world.git("diff", "--name-only", before, "main").split()


def follow_up(world, name, prompt, **arguments):
    job = world.wait(world.api.follow_up_job(name, prompt, **arguments).job.id)
    assert (job.status, job.review) == ("completed", "pending"), job.error
    return job


def undo(world, name):
    [job] = world.api.undo_operation(world.job(name).last_operation_id).jobs
    assert (job.name, job.review) == (name, "pending")
    return job


def judged_anew(answer):
    """A job from before the repository's commands is now held to them, so its verdict is stale."""
    return VERDICT if "CHECKS_STALE" in json.dumps(answer) else ()


def test_it_answers_as_it_did_and_its_confined_jobs_go_on(open_release):
    require("bwrap")
    world, answers = open_release()
    recovered = {answers["ids"][name] for name in answers["unsettled"]}
    lines = [line for line, _ in answers["commands"]]
    lost = []
    printed = stored.run_commands(world, lines)
    for (line, then), now in zip(answers["commands"], printed, strict=True):
        ignored = WORDING + judged_anew(now) + (RECOVERY if line[-1] in recovered else ())
        lost += [(line, each) for each in stored.losses(then, now, ignored)]
    with stored.embedded_client(world) as (client, _):
        for tool, arguments, then in answers["tools"]:
            now = stored.call_tool(client, tool, arguments)
            ignored = WORDING + MOVED + judged_anew(now)
            lost += [(tool, each) for each in stored.losses(then, now, ignored)]
    assert lost == []

    jobs = [each["job"] for line, each in zip(lines, printed, strict=True) if line[0] == "show"]
    reviews = {"pending", "empty", "merged", "applied", "published", "discarded"}
    assert {job["review"] for job in jobs} >= reviews
    statuses = {"completed", "failed", "timeout", "killed", "interrupted"}
    assert {job["status"] for job in jobs} >= statuses

    job = world.job("running-confined")
    assert (job.status, job.confinement) == ("interrupted", "bubblewrap")
    assert changed(world, job) == ["private.txt", "running-confined.txt"]
    assert "Commit in private" in world.git("log", "--format=%s", job.branch).splitlines()

    job = follow_up(world, "confined", "git mv confined.txt moved.txt")
    assert job.confinement == "bubblewrap"
    assert landed(world, "confined") == ["moved.txt"]


def test_a_month_later_its_undo_data_expires_and_its_waiting_jobs_merge(open_release):
    old, answers = open_release(days_ago=32)
    assert old.api.prune_jobs().jobs == []
    with refused("CANNOT_UNDO"):
        undo(old, "discarded")
    assert old.git("for-each-ref", f"refs/sidebranch/jobs/{answers['ids']['discarded']}") == ""

    locks = {path.name for path in (old.state / "locks").iterdir()}
    shutil.rmtree(old.state / "locks")
    assert landed(old, "pending") == ["app.txt", "pending.txt"]
    # A process of the release must meet today's at the same locks.
    shared = {answers["ids"]["pending"], f"repository-{stored.repository_key(old.root)}"}
    assert shared <= locks & {path.name for path in (old.state / "locks").iterdir()}

    assert landed(old, "captured") == ["app.txt"]
    lines = old.git("show", "main:app.txt").split()
    assert [lines[number - 1] for number in (2, 5, 10, 19)] == ["two", "five", "TEN", "19"]
    assert old.read("app.txt").split() == [*lines[:18], "nineteen", "20"]

    with refused("DEPENDENCY_UNMERGED"):
        old.api.merge_job("dependent")
    assert landed(old, "dependency") == ["dependency.txt"]
    assert landed(old, "dependent") == ["dependent.txt"]

    assert landed(old, "attempt-2", discard_other_attempts=True) == ["attempt.txt"]
    assert old.job("attempt-1").review == "discarded"

    with refused("CHECKS_FAILED"):
        old.api.merge_job("failed-checks")
    with refused("JOB_INCOMPLETE"):
        old.api.merge_job("timeout")
    assert landed(old, "timeout", allow_incomplete=True) == ["timeout.txt"]
    assert old.job("running").error.code == "INTERRUPTED"
    assert landed(old, "running", allow_incomplete=True) == ["running.txt"]
    # Main has moved, so its stored setup and check run again.
    assert landed(old, "prepared") == ["prepared.txt"]
    old.git("fsck", "--strict")


def test_a_new_job_has_its_trust_and_spare_and_its_jobs_take_follow_ups(old):
    [spare] = [note.with_suffix("") for note in old.state.rglob("*.ready")]
    inode = spare.stat().st_ino
    job = old.run("cp built.log seen.txt; stat -c %i .")
    assert (job.status, job.checks_passed, codes(job.warnings)) == ("completed", True, [])
    assert old.read("seen.txt", job.worktree) == "built\n"
    assert job.summary.strip() == str(inode)

    job = follow_up(old, "claude", '$ echo "$*" > arguments.txt; reply 0.75 Again')
    assert "--resume" in old.read("arguments.txt", job.worktree)
    assert "s1" in old.read("arguments.txt", job.worktree)
    # The CLI reports the conversation's total, of which the release had stored 0.5.
    assert [(run.kind, run.cost_usd) for run in job.runs] == [
        ("first", 0.25),
        ("fallback", 0.5),
        ("follow_up", 0.25),
    ]
    assert changed(old, job) == ["arguments.txt", "claude.txt"]
    assert old.git("rev-parse", f"refs/sidebranch/jobs/{job.id}/head") == job.head_commit

    job = follow_up(old, "failed-checks", "touch mended.txt")
    assert job.checks_passed
    assert changed(old, job) == ["failed-checks.txt", "mended.txt"]

    with refused("MERGE_CONFLICT"):
        old.api.merge_job("conflicting")
    resolve = "grep -q '^<<<' app.txt && git show main:app.txt | sed s/TEN/Ten/ > app.txt"
    follow_up(old, "conflicting", resolve, update=True)
    assert landed(old, "conflicting") == ["app.txt"]
    assert old.read("app.txt").split()[9] == "Ten"

    assert changed(old, follow_up(old, "squashed", "cp squashed.txt more.txt")) == ["more.txt"]


def test_its_operations_are_undone_and_its_jobs_come_back_from_a_discard(old):
    def undo_merge(name):
        assert old.read(f"{name}.txt") == f"{name}\n"
        job = undo(old, name)
        assert not (old.repo / f"{name}.txt").exists()
        assert old.read(f"{name}.txt", job.worktree) == f"{name}\n"
        assert changed(old, job) == [f"{name}.txt"]

    subjects = old.git("log", "--first-parent", "--format=%s").splitlines()
    assert subjects[0] == "Land the squashed job"

    undo_merge("applied")  # release 1 kept no ref to the tree that it applied
    old.git("reflog", "expire", "--expire=now", "--all")
    old.git("gc", "-q", "--prune=now")
    undo_merge("squashed")
    undo_merge("merged")
    assert old.git("log", "--format=%s").splitlines() == subjects[2:]
    assert old.git("status", "--short") == " M app.txt"

    job = undo(old, "discarded")
    assert old.read("by-hand.txt", job.worktree) == "by hand\n"
    assert old.read("discarded.txt", job.worktree) == "discarded\n"

    [job] = old.api.undo_operation(old.job("pruned").last_operation_id).jobs
    assert (job.review, old.read("pruned.txt", job.worktree)) == ("merged", "pruned\n")

    for name in ("captured", "killed", "published", "scratch"):
        before = old.job(name)
        files = old.git("status", "--short", cwd=before.worktree)
        result = old.api.discard_job(name)
        assert (result.job.review, result.job.worktree) == ("discarded", None)
        assert old.git("branch", "--list", before.branch, cwd=before.repo) == ""
        [job] = old.api.undo_operation(result.operation_id).jobs
        assert (job.review, job.head_commit) == (before.review, before.head_commit)
        assert old.git("status", "--short", cwd=job.worktree) == files
