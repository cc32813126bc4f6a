"""What a release stored opens whole today, and the jobs that it left running are recovered.

Opening a release takes a second, so each test does several things with it.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from tests.proofs.observing import collect_garbage
from tests.releases import stored
from tests.support.tools import require
from tests.support.world import codes, refused

each_release = pytest.mark.parametrize("release", stored.RELEASES)
each_release_with_an_app = pytest.mark.parametrize("release", stored.RELEASES[1:])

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


@pytest.fixture
def old_app(open_release):
    """The world, with the second repository as its own."""
    world, _ = open_release()
    world.repo = world.root / "my app"
    return world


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


def judged_anew(release, answer):
    """Release 1 did not apply a repository's new commands to older jobs, so those are now stale."""
    return VERDICT if release == "1" and "CHECKS_STALE" in json.dumps(answer) else ()


@each_release
def test_it_answers_as_it_did_and_its_confined_jobs_go_on(release, open_release):
    require("bwrap")
    world, answers = open_release()
    recovered = {answers["ids"][name] for name in answers["unsettled"]}
    lines = [line for line, _ in answers["commands"]]
    lost = []
    printed = stored.run_commands(world, lines)
    for (line, then), now in zip(answers["commands"], printed, strict=True):
        ignored = WORDING + judged_anew(release, now) + (RECOVERY if line[-1] in recovered else ())
        lost += [(line, each) for each in stored.losses(then, now, ignored)]
    with stored.embedded_client(world) as (client, _):
        for tool, arguments, then in answers["tools"]:
            now = stored.call_tool(client, tool, arguments)
            ignored = WORDING + MOVED + judged_anew(release, now)
            lost += [(tool, each) for each in stored.losses(then, now, ignored)]
    assert not lost, "\n".join(map(str, lost))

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


@each_release
def test_a_month_later_its_undo_data_expires_and_its_waiting_jobs_merge(open_release):
    old, answers = open_release(days_ago=32)
    assert old.api.prune_jobs().jobs == []
    with refused("CANNOT_UNDO"):
        undo(old, "discarded")
    assert old.git("for-each-ref", f"refs/sidebranch/jobs/{answers['ids']['discarded']}") == ""

    assert landed(old, "pending") == ["app.txt", "pending.txt"]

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


@each_release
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
    assert job.head_commit in old.read(f".git/sidebranch/pins/{job.id}")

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


@each_release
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


@each_release
def test_no_ref_leads_to_its_captures_any_more(old):
    captures = ("log", "--all", "--format=%H", "--grep=^Uncommitted work")
    before = old.git("log", "--glob=refs/*", *captures[2:]).split()  # not those of unused spares
    old.api.find_jobs()
    collect_garbage(old)
    assert before and old.git(*captures) == ""
    collected = [each for each in before if not old.git("cat-file", "-t", each, check=False)]
    assert len(collected) == 1 < len(before)  # that of the queued job, which ends as empty


@each_release_with_an_app
def test_its_set_up_jobs_keep_their_files_and_go_on(old_app):
    require("bwrap")
    old = old_app
    old.api.prune_jobs(caches=True)
    worktree = old.job("took-spare").worktree
    assert old.read("node_modules/installed", worktree) == "1\n"
    job = follow_up(old, "took-spare", "cp node_modules/installed seen.txt")
    assert (job.worktree, job.checks_passed) == (worktree, True)
    assert landed(old, "took-spare") == ["seen.txt", "took-spare.txt"]
    assert not Path(worktree).exists()
    assert old.read("seen.txt", undo(old, "took-spare").worktree) == "1\n"

    job = follow_up(old, "confined-prepared", "cut -c6- .env > seen.txt")
    assert (job.confinement, job.checks_passed) == ("bubblewrap", True)
    assert old.read("seen.txt", job.worktree) == "edited\n"
    old.api.undo_operation(old.api.discard_job(job.id).operation_id)
    assert old.read(".env", old.job(job.id).worktree) == "MODE=edited\n"
    assert landed(old, "confined-prepared") == ["confined-prepared.txt", "seen.txt"]
    assert old.read(".env") == "MODE=test\n"

    follow_up(old, "formatted", "echo 'more  ' >> formatted.txt")
    assert landed(old, "formatted") == ["formatted.txt"]
    assert old.read("formatted.txt") == "formatted\nmore\n"


@each_release_with_an_app
def test_its_checked_and_reviewed_jobs_land_only_if_they_pass(old_app):
    old = old_app
    with refused("CHECKS_FAILED"):
        landed(old, "failed-merge")
    assert old.job("stale").checks_passed is None
    assert landed(old, "stale") == ["stale.txt"]
    assert old.read("stale.txt") == "by hand\n"
    assert landed(old, "captured-checked") == ["captured-checked.txt"]
    assert old.git("status", "--short") == "?? uncommitted.txt"
    assert [each.text for each in old.job("reviewed").verdict.findings] == ["Say more"]

    assert old.cli("preview", "previewed").stdout.startswith("http://")
    assert landed(old, "previewed") == ["previewed.txt"]
    old.git("fsck", "--strict")


@each_release_with_an_app
def test_its_unused_worktrees_mislead_no_new_job_and_are_pruned(old_app):
    old = old_app
    old.git("update-index", "--refresh")
    old.git("reset", "--keep", "HEAD~")  # back to where the two landed together
    for name in ("stacked-2", "stacked-1"):
        assert (old.repo / f"{name}.txt").exists()
        old.api.undo_operation(old.job(name).last_operation_id)
        assert not (old.repo / f"{name}.txt").exists()

    old.commit({"lock.txt": "2\n"})
    job = old.run("cat node_modules/installed; touch new.txt")
    assert (job.summary, job.checks_passed) == ("2", True)

    while pending := old.api.find_jobs(review="pending").jobs:
        old.api.discard_job(pending[0].id)
    old.api.prune_jobs(caches=True)
    old.assert_nothing_left()
