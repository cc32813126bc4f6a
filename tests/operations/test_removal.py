"""Discard, prune and their undo: nothing goes that can't come back."""

import os
import shutil
import signal
from datetime import timedelta
from pathlib import Path

import pytest

from orchestrator.jobs import overwrite
from orchestrator.service import Service
from sandbox.git.client import GitError
from tests.support.world import codes, refused, signal_all, wait_until


def context_of(world):
    return Service(world.repo, "cli").context()


def collect_garbage(world):
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "-q", "--prune=now")


def pruned(world, **arguments):
    """The ids that prune removes, after a dry run has named the same."""
    dry = world.api.prune_jobs(dry_run=True, **arguments)
    real = world.api.prune_jobs(**arguments)
    assert [job.id for job in dry.jobs] == [job.id for job in real.jobs]
    assert (dry.operation_id, dry.kept) == (None, real.kept)
    return [job.id for job in real.jobs]


@pytest.mark.quick
@pytest.mark.parametrize("method", ["discard", "prune"])
def test_a_detached_commit_and_later_edits_come_back(world, method):
    job = world.run("echo job > job.txt")
    folder = job.worktree
    world.git("switch", "-q", "--detach", cwd=folder)
    commit = world.commit({"mine.txt": "committed\n"}, cwd=folder)
    world.write({"mine.txt": "staged\n"}, folder)
    world.git("add", "mine.txt", cwd=folder)
    world.write({"mine.txt": "edited\n", "untracked": "u\n"}, folder)
    status = world.git("status", "--porcelain", "-b", cwd=folder)
    result = (
        world.api.discard_job(job.id)
        if method == "discard"
        else world.api.prune_jobs(older_than="0s")
    )
    assert world.job(job.id).review == "discarded" and not os.path.exists(folder)
    world.assert_nothing_left()
    collect_garbage(world)

    [back] = world.api.undo_operation(result.operation_id).jobs
    assert (back.review, back.worktree, back.branch) == ("pending", folder, job.branch)
    assert world.git("rev-parse", "HEAD", job.branch, cwd=folder).split() == [
        commit,
        job.head_commit,
    ]
    assert world.git("status", "--porcelain", "-b", cwd=folder) == status
    assert world.git("show", ":mine.txt", cwd=folder) == "staged"
    assert world.read("mine.txt", folder) == "edited\n"
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(result.operation_id)


@pytest.mark.quick
def test_nothing_is_removed_if_saving_fails(world, monkeypatch):
    job = world.run("touch a")

    def fail(*_):
        raise GitError("update-ref", "No space left on device")

    monkeypatch.setattr(overwrite, "pin", fail)
    with refused("GIT_FAILED"):
        world.api.discard_job(job.id)
    result = world.api.prune_jobs(older_than="0s")
    assert (result.jobs, [each.job_id for each in result.kept]) == ([], [job.id])
    assert world.job(job.id) == job and Path(job.worktree, "a").exists()
    merged = world.api.merge_job(job.id).job
    assert (merged.worktree, codes(merged.warnings)) == (job.worktree, ["WORKTREE_KEPT"])


@pytest.mark.parametrize("command", ["status", "worktree", "merge-base", "for-each-ref"])
def test_a_git_that_fails_in_silence_means_keep(world, monkeypatch, command):
    job = world.run("touch a")
    world.commit({"b": ""})
    wrapper = f'#!/bin/sh\ncase " $* " in *" {command} "*) exit 128;; esac\n'
    world.write({"bin/git": f'{wrapper}exec {shutil.which("git")} "$@"\n'}, world.root)
    (world.root / "bin/git").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{world.root}/bin:{os.environ['PATH']}")
        for dry_run in (True, False):
            try:
                assert world.api.prune_jobs(older_than="0s", dry_run=dry_run).jobs == []
            except Exception as error:
                assert getattr(error, "code", None) == "GIT_FAILED"
    assert world.job(job.id).review == "pending" and Path(job.worktree, "a").exists()


@pytest.mark.quick
@pytest.mark.parametrize("fault", ["link", "the repository", "another job", "outside"])
def test_only_the_jobs_own_folder_is_ever_deleted(world, state_of, fault):
    job, other = world.run("touch a"), world.run("touch b")
    outside = world.root / Path(job.worktree).name
    if fault == "link":
        shutil.rmtree(job.worktree)
        os.symlink(world.repo, job.worktree)
    else:
        world.git("worktree", "add", "-q", "--detach", str(outside))
        places = {"the repository": world.repo, "another job": other.worktree, "outside": outside}
        with context_of(world).store.edit(job.id) as record:
            record.worktree = Path(places[fault])
    before = state_of(world)
    with refused("LOCAL_CHANGES"):
        world.api.discard_job(job.id)
    with context_of(world).store.edit(job.id) as record:
        record.touched_at -= timedelta(days=2)
    assert pruned(world, older_than="1d") == []
    assert state_of(world) == before and Path(other.worktree, "b").exists()
    assert fault == "link" or (outside / "app.txt").exists()


def test_ignored_files_and_included_ones_come_back(world):
    world.commit({".gitignore": "*.log\n.env\n", ".worktreeinclude": ".env\n"})
    world.write({".env": "secret\n"})
    job = world.run("echo result > run.log")
    assert (job.review, pruned(world)) == ("pending", [])
    result = world.api.discard_job(job.id)
    world.api.undo_operation(result.operation_id)
    assert world.read("run.log", job.worktree) == "result\n"
    assert world.read(".env", job.worktree) == "secret\n"


def test_a_file_too_large_for_git_comes_back(world):
    job = world.run("touch a")
    with open(Path(job.worktree, "model.bin"), "wb") as file:
        file.truncate(2 << 30)
    result = world.api.discard_job(job.id)
    assert result.not_recoverable == []
    world.api.undo_operation(result.operation_id)
    assert Path(job.worktree, "model.bin").stat().st_size == 2 << 30


def test_work_in_a_submodule_survives(world):
    library = world.make_repo(world.root / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    world.git("commit", "-qm", "Add lib")
    link = world.git("rev-parse", "main:lib")
    job = world.run("touch a; cd lib; echo inner > b; git add b; git commit -qm Inner; touch c")
    merged = world.api.merge_job(job.id, accept=["SUBMODULE_CHANGED"]).job
    assert world.git("rev-parse", "main:lib") == link
    assert "WORKTREE_KEPT" in codes(merged.warnings) and pruned(world) == []

    world.api.undo_operation(world.api.discard_job(job.id).operation_id)
    inside = Path(job.worktree, "lib")
    assert world.git("log", "-1", "--format=%s", cwd=inside) == "Inner"
    assert (inside / "c").exists()


def test_a_nested_repository_lands_as_files_and_its_history_is_kept(world):
    job = world.run("touch a")
    nested = world.make_repo(Path(job.worktree, "tool"))
    commit = world.git("rev-parse", "HEAD", cwd=nested)
    operation_id = world.api.merge_job(job.id).operation_id
    assert world.git("ls-files", "tool").split() == ["tool/README.md", "tool/app.txt"]
    world.api.undo_operation(operation_id)
    assert world.git("rev-parse", "HEAD", cwd=nested) == commit


def test_prune_sees_merges_by_hand_and_leaves_the_rest(world):
    squashed, merged, open_job, locked = (world.run(f"echo {n} > {n}") for n in "abcd")
    running = world.start_held()
    for job in (squashed, locked):
        world.git("merge", "--squash", job.branch)
        world.git("commit", "-qm", "By hand")
    world.commit({"a": "changed again\n"})
    world.git("merge", "-q", "--no-edit", merged.branch)
    world.git("worktree", "lock", locked.worktree)
    world.git("worktree", "add", "-q", "-b", "sidebranch/mine", str(world.root / "mine"))

    assert pruned(world) == [squashed.id, merged.id]
    assert [world.job(job.id).review for job in (squashed, merged)] == ["merged", "merged"]
    assert pruned(world, older_than="1h") == []
    assert pruned(world, older_than="0s") == [open_job.id]
    with refused("LOCAL_CHANGES"):
        world.api.discard_job(locked.id)
    assert all(map(os.path.exists, (locked.worktree, running.worktree, world.root / "mine")))
    with refused("INVALID_ARGUMENT"):
        world.api.prune_jobs(older_than="soon")


@pytest.mark.quick
def test_prune_keeps_a_merged_branch_with_new_edits(world):
    by_hand, kept = world.run("touch a"), world.run("touch b")
    world.git("merge", "-q", by_hand.branch)
    world.api.merge_job(kept.id, keep=True)
    for job in (by_hand, kept):
        world.write({"more": "mine\n"}, job.worktree)
    assert pruned(world) == []


def test_prune_keeps_a_job_that_only_undid_uncommitted_work(world):
    world.write({"plan.md": "plan\n"})
    world.run("rm plan.md")
    world.commit({"other": ""})
    assert pruned(world) == []


def test_a_published_job_goes_once_the_upstream_has_it(world):
    remote = world.root / "remote"
    world.git("clone", "-q", ".", str(remote))
    world.git("remote", "add", "origin", str(remote))
    world.git("fetch", "-q")
    world.git("branch", "-u", "origin/main")
    job = world.run("echo a > a")
    with context_of(world).store.edit(job.id) as record:
        record.review = "published"
    assert pruned(world, older_than="0s") == []

    world.commit({"a": "a\n"}, "Squashed there", cwd=remote)
    world.git("fetch", "-q")
    result = world.api.prune_jobs()
    assert [each.review for each in result.jobs] == ["merged"] and result.bytes_freed > 0
    [back] = world.api.undo_operation(result.operation_id).jobs
    assert (back.review, back.base_commit) == ("published", job.base_commit)


def test_a_recent_edit_counts_as_a_touch(world, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
    old, edited = (world.run(f"touch -t 202001010000 {name}") for name in "ab")
    for job in (old, edited):
        with context_of(world).store.edit(job.id) as record:
            record.touched_at -= timedelta(days=8)
    world.write({"b": "today\n"}, edited.worktree)
    assert pruned(world, older_than="7d") == [old.id]


def test_a_job_whose_folder_and_processes_are_gone_can_be_reviewed(world):
    job = world.start_held("touch a; git add a; git commit -qm A")
    signal_all(processes := world.processes(), signal.SIGSTOP)
    shutil.rmtree(job.worktree)
    signal_all(processes, signal.SIGKILL)
    wait_until(lambda: world.job(job.id).status == "interrupted")
    assert [file.path for file in world.api.review_job(job.id).files] == ["a"]
    assert pruned(world) == []

    world.git("worktree", "prune")
    world.git("branch", "-D", job.branch)
    assert pruned(world) == [job.id]


def test_removal_works_from_inside_the_worktree(world, monkeypatch):
    one, other = world.run("touch a"), world.run("touch b")
    assert world.cli("merge", one.id, cwd=one.worktree).returncode == 0
    monkeypatch.chdir(other.worktree)
    assert world.api.discard_job(other.id).job.review == "discarded"
    world.assert_nothing_left()


def test_discard_stops_a_running_job_and_is_idempotent(world):
    job = world.start_held("echo half > a")
    result = world.api.discard_job(job.id)
    assert (result.job.status, result.job.review) == ("killed", "discarded")
    assert world.api.discard_job(job.id).operation_id is None
    world.api.undo_operation(result.operation_id)
    assert world.read("a", job.worktree) == "half\n"
    assert world.api.discard_job(world.start_held().id).job.review == "discarded"


@pytest.mark.cold
def test_purge_drops_every_copy(world):
    job = world.run("echo leaked > key; echo leaked")
    blob = world.git("rev-parse", f"{job.branch}:key")
    operation_id = world.api.discard_job(job.id).operation_id
    assert world.cli("discard", "--purge", job.id).returncode == 0
    collect_garbage(world)
    assert world.git("cat-file", "-t", blob, check=False) == ""
    assert not (world.state / "data" / job.id).exists()
    assert world.api.review_job(job.id).files == []
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(operation_id)


def test_undo_data_expires_after_thirty_days(world, monkeypatch):
    gone, waiting = world.run("touch a"), world.run("touch b")
    operation_id = world.api.discard_job(gone.id).operation_id
    world.api.prune_jobs()
    assert gone.id in world.git("for-each-ref", "refs/sidebranch")
    monkeypatch.setattr("orchestrator.operations.leftovers.UNDO_PERIOD", timedelta(0))
    world.api.prune_jobs()
    pins = world.git("for-each-ref", "refs/sidebranch")
    assert gone.id not in pins and waiting.id in pins
    with refused("CANNOT_UNDO"):
        world.api.undo_operation(operation_id)


def test_prune_clears_what_a_deleted_state_folder_left(world):
    merged, unmerged = world.run("touch a"), world.run("touch b")
    world.git("merge", "-q", merged.branch)
    wait_until(lambda: not world.processes())
    shutil.rmtree(world.state)
    world.api.prune_jobs()
    assert len(world.git("worktree", "list").splitlines()) == 1
    assert world.git("branch", "--list", "sidebranch/*").split() == [unmerged.branch]


def test_a_scratch_job_stays_until_it_is_discarded(world):
    job = world.run("touch a", scratch=True)
    assert pruned(world, cwd=job.worktree, older_than="0s") == []
    assert world.api.merge_job(job.id, into="result").job.worktree == job.worktree
    assert pruned(world, cwd=job.worktree) == []
    world.api.discard_job(job.id)
    assert not os.path.exists(job.worktree)


def test_a_branch_that_went_another_way_than_its_worktree_is_kept(world):
    job = world.run("touch a")
    world.git("switch", "-q", "--detach", cwd=job.worktree)
    world.commit({"in-the-worktree": ""}, cwd=job.worktree)
    world.git("switch", "-q", job.branch)
    commit = world.commit({"on-the-branch": ""})
    world.git("switch", "-q", "main")
    assert "WORKTREE_KEPT" in codes(world.api.merge_job(job.id).job.warnings)
    assert (pruned(world), world.git("rev-parse", job.branch)) == ([], commit)


def test_a_purge_forgets_the_answer(world):
    job = world.run("touch a; echo '[\"private\"]'", answer_schema={"type": "array"})
    assert job.answer == ["private"]
    assert world.cli("discard", job.id, "--purge").returncode == 0
    assert world.job(job.id).answer is None
