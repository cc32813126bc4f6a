"""What must hold in every state: each job can be listed, shown and discarded."""

import gc
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from orchestrator import SidebranchError
from tests.proofs.observing import lines_in, lines_on_disk, pinned_text
from tests.support.world import wait_until

# Each refusal that a discard may give, and the git command that it asks for.
STEPS = {
    r"(.*) is locked.*Run `git worktree unlock` on it": ("worktree", "unlock", "."),
    r".* is checked out in (.*)\. Switch that away": ("switch", "--quiet", "--detach"),
    r".* is checked out in (.*)\. Run `git worktree prune`": ("worktree", "prune"),
}


def _await_quiet(world):
    wait_until(lambda: not world.processes(), "the jobs' processes to end")
    gc.collect()  # closes our connections to the database


def start_afresh(world):
    """Drop the repositories and jobs of an earlier history."""
    _await_quiet(world)
    for path in set(world.root.iterdir()) - {world.home, world.config}:
        shutil.rmtree(path)


@contextmanager
def on_a_copy(world):
    """Nothing that the block does is left, not even a file's time."""
    _await_quiet(world)
    original = world.root.rename(world.root.with_suffix(".original"))
    try:
        subprocess.run(["cp", "-a", original, world.root], check=True)
        yield
        _await_quiet(world)
    finally:
        shutil.rmtree(world.root, ignore_errors=True)
        original.rename(world.root)


def discard_as_told(world, job_id):
    taken = []
    while True:
        try:
            return world.api.discard_job(job_id)
        except SidebranchError as error:
            message = error.message
        matches = [(re.match(pattern, message), step) for pattern, step in STEPS.items()]
        steps = [(Path(found[1]), step) for found, step in matches if found]
        assert steps, f"no way out: {message}"
        assert steps[0] not in taken, f"its step did not help: {message}"
        taken.append(steps[0])
        folder, step = steps[0]
        world.git(*step, cwd=folder if folder.exists() else None)


def _listed(world, cursor=None):
    page = world.api.find_jobs(all_repos=True, cursor=cursor)
    rest = _listed(world, page.next_cursor) if page.next_cursor else set()
    return {job.id for job in page.jobs} | rest


def assert_way_out(world, job_ids):
    with on_a_copy(world):
        listed = _listed(world)
        held = set()
        for job_id in job_ids:
            before = world.job(job_id)
            assert before.review != "pending" or job_id in listed
            job = world.api.review_job(job_id).job
            assert "INTERNAL_ERROR" not in str((job.error, job.warnings))
            held |= lines_on_disk(job.worktree) if job.worktree else set()
            after = discard_as_told(world, job_id).job
            assert (after.worktree, after.branch) == (None, None)
            assert not (job.worktree and Path(job.worktree).exists())
        assert not set(job_ids) & _listed(world)
        kept_whole = lines_on_disk(*world.state.glob("worktrees/_saved/*/*/files"))
        if held - kept_whole:
            assert held - kept_whole <= lines_in(pinned_text(world))
