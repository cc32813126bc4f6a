"""A removed worktree comes back whole, and only what can be had again is deleted early."""

import json
import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.proofs.observing import assert_sound, collect_garbage
from tests.support import commands
from tests.support.jobless import add_submodule, files_under
from tests.support.world import HOLD, messages, wait_until

IGNORED = "lib/\nNOTES.md\ndata/\nbuild/\n*.env\nnode_modules/\n__pycache__/\n"
INSTALL = "mkdir -p node_modules/a node_modules/b; echo 1 | tee node_modules/a/x node_modules/b/x"


@pytest.fixture(autouse=True)
def ignoring(world):
    world.commit({".gitignore": IGNORED, ".worktreeinclude": "local.env\n"})
    world.write({"local.env": "A=1\n"})


def saved(world, job):
    roots = world.state.glob(f"worktrees/_saved/{job.id}/*/files")
    return {name for root in roots for name in files_under(root)} - {".git"}


def assert_comes_back(world, job, remove):
    before = files_under(Path(job.worktree))
    result = remove()
    assert not os.path.exists(job.worktree) and result.not_recoverable == []
    collect_garbage(world)
    world.api.undo_operation(result.operation_id)
    assert files_under(Path(job.worktree)) == before
    assert saved(world, job) == set()
    assert_sound(world)


def test_an_ignored_source_file_outlives_a_merge(either_world):
    world = either_world
    job = world.run("mkdir -p web/lib; echo api > web/lib/api.sh; echo 1 > web/main.sh")
    assert_comes_back(world, job, lambda: world.api.merge_job(job.id))


def test_an_ignored_result_outlives_a_prune(world):
    job = world.run("mkdir data; echo 1,2 > data/results.csv; touch a")
    world.git("merge", job.branch)
    assert_comes_back(world, job, world.api.prune_jobs)


@pytest.mark.parametrize(
    "files",
    [
        {"NOTES.md": "mine"},
        {"local.env": "A=2\n", **{f"build/{number}.o": "" for number in range(1200)}},
        {"__pycache__/notes.txt": "in a cache"},
        {"lib/tool/.git/HEAD": "ref: refs/heads/main\n", "lib/not-\udcffutf8": "1"},
    ],
    ids=["notes", "after many others", "in a cache", "odd"],
)
def test_what_a_person_saves_outlives_a_discard(world, files):
    job = world.run("touch a")
    world.write(files, job.worktree)
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))


def test_a_file_saved_while_the_checks_run(world):
    job = world.start("touch a", checks=[HOLD])
    wait_until(lambda: "holding\n" in world.api.get_job_log(job.id).text, "the check to hold")
    world.write({"NOTES.md": "mine"}, (job := world.job(job.id)).worktree)
    world.release_check(job)
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))


def test_bytes_that_a_filter_strips_come_back(world):
    world.git("config", "filter.strip.clean", "sed /output/d")
    world.commit({".gitattributes": "*.nb filter=strip\n", "a.nb": "cell\n"})
    job = world.run("echo output >> a.nb; touch a")
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))


def test_work_in_a_submodule_comes_back(world):
    add_submodule(world, "module")
    job = world.run("cd module; git commit -qm Inside --allow-empty; mkdir x; echo 1 > x/loose")
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))
    assert world.git("log", "-1", "--format=%s", cwd=f"{job.worktree}/module") == "Inside"


def test_only_what_can_be_had_again_is_deleted_early(world):
    cache = "mkdir node_modules/.vite; echo 1 > node_modules/.vite/log"
    job = world.run(f"touch a; {cache}", setup=f"{INSTALL}; mkdir build; echo 1 > build/made")
    operation = world.api.discard_job(job.id).operation_id
    assert saved(world, job) == {"a", "build/made", "node_modules/.vite/log"}
    world.api.undo_operation(operation)
    assert commands.follow_up(world, job, "cat node_modules/a/x local.env").status == "completed"
    assert world.cli("discard", "--purge", job.id).returncode == 0
    assert saved(world, job) == set()


def test_a_changed_install_is_kept_whole(world):
    job = world.run("touch a", setup=INSTALL)
    path = Path(job.worktree, "node_modules/a/x")
    times = path.stat()
    path.write_text("2\n", encoding="utf-8")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))


@pytest.mark.parametrize("edit", ["echo 2 >> x", "sed -i s/1/2/ y", "echo 2 > new"])
def test_an_install_that_was_patched_while_setup_ran_is_kept_whole(world, edit):
    setup = f"{INSTALL}; cd node_modules/a; cp x y; sleep 0.3; {edit}"  # as a person would
    job = world.run("touch a", setup=setup)
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))


def test_an_old_folder_that_was_moved_among_the_dependencies(world):
    world.write({"fork/patched.js": "mine"}, world.root)
    job = world.run("touch a", setup=INSTALL)
    (world.root / "fork").rename(f"{job.worktree}/node_modules/fork")
    assert_comes_back(world, job, lambda: world.api.discard_job(job.id))


def test_a_large_worktree_is_thinned_in_the_background(world):
    world.commit({f"many/{number}": str(number) for number in range(250)})
    job = world.run("touch a")
    before = files_under(Path(job.worktree))
    operation = world.api.discard_job(job.id).operation_id
    wait_until(lambda: not list(world.state.glob("worktrees/_saved/*/*/plan")), "the thinning")
    assert saved(world, job) == {"a"}
    world.api.undo_operation(operation)
    assert files_under(Path(job.worktree)) == before


def test_an_empty_job_leaves_only_what_somebody_wrote(world):
    assert saved(world, world.run("true", setup=INSTALL)) == set()
    job = world.run("mkdir __pycache__; echo 1 > __pycache__/notes")
    assert (job.review, saved(world, job)) == ("empty", {"__pycache__/notes"})


@pytest.mark.parametrize("is_dirty", [False, True])
def test_a_commit_made_while_setup_runs_is_part_of_the_job(either_world, is_dirty):
    world = either_world
    world.write({"diary.txt": "dear diary\n"} if is_dirty else {})
    job = world.start("true", setup=f"touch made; {HOLD}")
    wait_until(lambda: "holding\n" in world.api.get_job_log(job.id).text, "setup to hold")
    [worktree] = world.state.glob(f"worktrees/my-repo/*-{job.id}")
    world.commit({"mine.txt": "mine\n"}, cwd=worktree)
    world.write({"release": ""}, worktree)
    assert world.wait(job.id).review == "pending"
    assert [each.path for each in world.api.review_job(job.id).files] == ["mine.txt"]


@pytest.mark.parametrize(
    "name", ["release-20241231", "fix/issue-deadbeef", "sidebranch/x-0123abcd"]
)
def test_a_users_branch_is_not_taken_for_a_jobs(world, name):
    world.git("switch", "-qc", name)
    world.commit({"release.txt": "1\n"})
    job = world.run("touch a", target="main")
    world.git("switch", "-q", "main")
    world.commit({"later.txt": "1\n"})
    job = commands.follow_up(world, job, update=True)
    assert {"release.txt", "later.txt", "a"} <= set(os.listdir(job.worktree))


def test_refs_and_packs_do_not_pile_up(world):
    world.write({"diary.txt": "dear diary\n"})
    for number in range(3):
        job = commands.follow_up(world, world.run(f"touch a{number}"), f"touch b{number}")
        world.api.merge_job(job.id)
    assert len(world.git("for-each-ref", "refs/sidebranch").splitlines()) == 3
    assert len(list(world.repo.glob(".git/objects/pack/*.pack"))) == 3


@pytest.mark.parametrize("caches", [False, True])
def test_a_dry_run_says_what_a_prune_frees(confined_world, caches):
    world = confined_world
    other = world.make_repo(world.root / "other")
    world.api.discard_job(world.run("head -c 900000 /dev/urandom > big", cwd=str(other)).id)
    job = world.run("touch a", setup=INSTALL, checks=["true"])
    world.git("merge", job.branch)
    wait_until(lambda: not world.processes(), "the refill to end")
    told = world.api.prune_jobs(dry_run=True, caches=caches).bytes_freed
    assert 0 < told == world.api.prune_jobs(caches=caches).bytes_freed < 900000


def test_the_spares_of_a_deleted_repository_are_counted_and_go(world):
    other = world.make_repo(world.root / "other")
    world.commit({".gitignore": IGNORED}, cwd=other)
    setup = "mkdir node_modules; head -c 3000000 /dev/zero > node_modules/x"
    world.api.discard_job(world.run("touch a", cwd=str(other), setup=setup, checks=["true"]).id)
    wait_until(lambda: not world.processes(), "the refill to end")
    spares = len(list(world.state.glob("worktrees/other/work-*")))
    shutil.rmtree(other)
    told = " ".join(world.cli("doctor").stdout.split())
    freed = world.api.prune_jobs().bytes_freed
    assert spares and freed > 3e6 * spares
    assert f"{freed / 1e6:.1f} MB of spares" in told and f"frees {freed / 1e6:.1f} MB" in told
    assert not list(world.state.glob("worktrees/other/*"))


def test_dropping_undo_data_spares_that_of_a_repository_which_is_away(world):
    other = world.make_repo(world.root / "other")
    job = world.run("touch a", cwd=str(other))
    world.api.discard_job(job.id)
    other.rename(world.root / "away")
    assert world.cli("prune", "--undo-data").returncode == 0
    assert saved(world, job) == {"a"}


def test_commits_that_only_gits_record_of_the_worktree_keeps(world):
    job = world.run("touch a")
    git = partial(world.git, cwd=job.worktree)
    git("switch", "-q", "--detach")
    left = world.commit({"mine": "1\n"}, cwd=job.worktree)
    git("switch", "-q", job.branch)
    world.write({"app.txt": "stashed\n"}, job.worktree)
    git("rebase", "--autostash", "--exec=false", "HEAD^", check=False)
    result = world.api.discard_job(job.id)
    collect_garbage(world)
    world.api.undo_operation(result.operation_id)
    assert left in git("log", "-g", "--format=%H")
    stash = re.search(r"\((\w{12})\)", messages(result.job.warnings)["WORK_ELSEWHERE"])[1]
    assert git("show", f"{stash}:app.txt") == "stashed"


def test_what_a_job_wrote_to_a_plain_folder_of_its_home(confined_world):
    world = confined_world
    write = "mkdir -p ~/out ~/.cache; echo mine | tee ~/out/report ~/.cache/x"
    job = world.run(write, setup="touch ~/from-setup")
    [kept] = world.state.glob(f"worktrees/_saved/{job.id}/home-*/files")
    assert set(files_under(kept)) == {"out/report"} and kept.parents[1].stat().st_mode & 0o77 == 0
    assert str(kept) in messages(job.warnings)["WORK_ELSEWHERE"]


def test_doctor_and_prune_agree_on_the_undo_data(world):
    world.run("head -c 900000 /dev/urandom > pending")
    world.api.discard_job(world.run("head -c 900000 /dev/urandom > a").id)
    told = " ".join(world.cli("doctor").stdout.split())
    freed = json.loads(world.cli("prune", "--undo-data", "--json").stdout)["bytes_freed"]
    assert f" {freed / 1e6:.1f} MB kept for undo" in told and "1.8 MB kept" in told
