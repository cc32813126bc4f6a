"""Each method in a world with much to lose, and what must hold after a fault at any step of it."""

from tests.proofs.observing import assert_sound, checkout_state, files_in
from tests.support import commands

JOB = "sed -i 's/^3$/job/' app.txt; rm README.md; mkdir docs; echo job > docs/new.txt"


def give_user_work(world):
    """Staged, unstaged and untracked, and two of them in the file that the job changes."""
    world.write({"app.txt": world.read("app.txt").replace("\n10\n", "\nstaged\n")})
    world.git("add", "app.txt")
    world.write({"app.txt": world.read("app.txt").replace("\n17\n", "\nunstaged\n")})
    world.write({"notes.txt": "untracked\n"})


def edited_job(world, command=JOB):
    """A settled job in whose worktree a person has since staged one file and written another."""
    job = world.run(command)
    world.write({f"staged-{job.id}.txt": "person\n"}, job.worktree)
    world.git("add", f"staged-{job.id}.txt", cwd=job.worktree)
    world.write({f"loose-{job.id}.txt": "person\n"}, job.worktree)
    return job


def view(world, jobs):
    """The user's side, and each job's. Asking for the jobs is "the next command"."""
    now = world.api.await_jobs([job.id for job in jobs], timeout_seconds=0).jobs
    branches = world.git("branch", "--format=%(refname:short) %(tree)").splitlines()
    trees = dict(line.split() for line in branches)
    listed = world.git("worktree", "list")
    parts = {"user": (checkout_state(world, world.repo), world.git("log", "--format=%T", "main"))}
    for job, state in zip(jobs, now, strict=True):
        record = (state.review, state.branch, state.worktree)
        in_git = (trees.get(job.branch), job.worktree in listed)
        parts[job.id] = (record, in_git, checkout_state(world, job.worktree))
    return parts


def assert_whole_or_nothing(world, faults, jobs, method, arguments, every):
    """The call is finished or rolled back; it can then be repeated, and undone."""
    with faults() as run:
        before, after = view(world, jobs), None
        for _ in run.sweep(method, arguments, every=every):
            now = view(world, jobs)
            after = after or now
            assert after != before
            if method == "prune_jobs":  # it may stop between two jobs
                assert all(now[part] in (before[part], after[part]) for part in now)
            else:
                assert now == (before if now[jobs[0].id] == before[jobs[0].id] else after)
            assert_sound(world)
            if now != after:
                getattr(world.api, method)(**arguments)
                assert view(world, jobs) == after
            if method != "undo_operation":
                for operation in dict.fromkeys(
                    world.job(j.id).last_operation_id for j in jobs[::-1]
                ):
                    world.api.undo_operation(operation)
                assert view(world, jobs) == before


def merge(world, faults, every, strategy="squash"):
    give_user_work(world)
    job = edited_job(world)
    arguments = {"job_id": job.id, "strategy": strategy}
    assert_whole_or_nothing(world, faults, [job], "merge_job", arguments, every)


def apply(world, faults, every):
    merge(world, faults, every, "apply")


def queue(world, faults, every):
    """Both jobs land, or neither."""
    give_user_work(world)
    jobs = [edited_job(world), edited_job(world, "sed -i 's/^6$/other/' app.txt")]
    arguments = {"job_ids": [job.id for job in jobs]}
    assert_whole_or_nothing(world, faults, jobs, "merge_jobs", arguments, every)


def discard(world, faults, every):
    job = edited_job(world)
    assert_whole_or_nothing(world, faults, [job], "discard_job", {"job_id": job.id}, every)


def prune(world, faults, every):
    by_hand, old = world.run("echo merged > merged.txt"), edited_job(world)
    world.git("merge", "--squash", by_hand.branch)
    world.git("commit", "-m", "By hand")
    arguments = {"older_than": "0s"}
    assert_whole_or_nothing(world, faults, [by_hand, old], "prune_jobs", arguments, every)


def undo_merge(world, faults, every, strategy="squash"):
    give_user_work(world)
    job = edited_job(world)
    arguments = {"operation_id": world.api.merge_job(job.id, strategy=strategy).operation_id}
    assert_whole_or_nothing(world, faults, [job], "undo_operation", arguments, every)


def undo_apply(world, faults, every):
    undo_merge(world, faults, every, "apply")


def undo_queue(world, faults, every):
    """Both jobs come back, or neither."""
    give_user_work(world)
    jobs = [edited_job(world), edited_job(world, "sed -i 's/^6$/other/' app.txt")]
    arguments = {"operation_id": world.api.merge_jobs([job.id for job in jobs]).operation_id}
    assert_whole_or_nothing(world, faults, jobs, "undo_operation", arguments, every)


def undo_discard(world, faults, every):
    job = edited_job(world)
    arguments = {"operation_id": world.api.discard_job(job.id).operation_id}
    assert_whole_or_nothing(world, faults, [job], "undo_operation", arguments, every)


def all_jobs(world):
    jobs = [*world.api.find_jobs().jobs, *world.api.find_jobs(review="empty").jobs]
    return list({job.id: job for job in jobs}.values())  # an unseen one is in both


def _assert_in_order(world, job):
    """The job has settled, and its record says what there is."""
    assert job.status not in ("queued", "running")
    branches = world.git("branch", "--list", "sidebranch/*", "--format=%(refname:short)")
    assert branches == (job.branch or ""), job.error
    folders = [str(path) for path in world.state.glob("worktrees/my-repo/*")]
    assert folders == ([job.worktree] if job.worktree else [])
    assert len(world.git("worktree", "list").splitlines()) == 1 + len(folders)
    assert_sound(world)


def start(world, faults, every):
    """There is then a job that has settled, or no trace of one."""
    give_user_work(world)
    world.api.find_jobs()
    user = checkout_state(world, world.repo)
    with faults() as run:
        for _ in run.sweep("start_job", {"prompt": JOB, "agent": "shell"}, every=every):
            jobs = all_jobs(world)
            assert checkout_state(world, world.repo) == user
            if jobs:
                _assert_in_order(world, *jobs)
            else:
                world.assert_nothing_left()
                assert world.git("for-each-ref", "refs/sidebranch") == ""
                assert [*world.state.glob("data/*"), *world.state.glob("live/*")] == []


def settle(world, faults, every):
    """What the agent wrote is kept, and the job can go on and be merged."""
    give_user_work(world)
    world.api.find_jobs()
    user = checkout_state(world, world.repo)
    command = "echo committed > a.txt; git add a.txt; git commit -qm A; echo loose > b.txt"
    work = {"a.txt": "committed\n", "b.txt": "loose\n"}
    arguments = {"prompt": command, "agent": "shell"}
    with faults() as run:
        for _ in run.sweep("start_job", arguments, in_runner=True, every=every):
            has_written = any(world.state.glob("worktrees/my-repo/*/b.txt"))
            [job] = all_jobs(world)
            _assert_in_order(world, job)
            assert checkout_state(world, world.repo) == user
            if not has_written:
                world.api.follow_up_job(job.id, command)
                job = world.wait(job.id)
                assert job.status == "completed", job.error
            world.api.merge_job(job.id, allow_incomplete=True)
            assert world.git("diff", "--name-only", "main~", "main").split() == list(work)
            assert files_in(world.repo) == user[0] | work
            world.assert_nothing_left()
            run.await_quiet()


def take_spare(world, faults, every):
    """The spare is then the job's or nobody's, and no later job loses its work to that."""
    world.commit({".gitignore": "installed\n"})
    commands.trust(world, 'setup = "touch installed"\nsetup_inputs = ["lock"]')
    world.run("true")
    with faults() as run:
        arguments = {"prompt": "touch a", "agent": "shell", "name": "taker"}
        for _ in run.sweep("start_job", arguments, in_runner=True, every=every):
            [job] = [each for each in all_jobs(world) if each.name == "taker"]
            job = commands.follow_up(world, job, "test -e installed && touch b")
            world.api.prune_jobs()
            assert (job.status, world.read("b", job.worktree)) == ("completed", "")
            assert len(world.git("worktree", "list").splitlines()) == 2
            run.await_quiet()


def settle_empty(world, faults, every):
    """A job that changed nothing is gone after a prune, if not before."""
    give_user_work(world)
    world.api.find_jobs()
    user = checkout_state(world, world.repo)
    arguments = {"prompt": "echo nothing", "agent": "shell"}
    with faults() as run:
        for _ in run.sweep("start_job", arguments, in_runner=True, every=every):
            [job] = all_jobs(world)
            _assert_in_order(world, job)
            assert job.files_changed == 0
            world.api.prune_jobs(older_than="0s")
            world.assert_nothing_left()
            assert checkout_state(world, world.repo) == user


def follow_up(world, faults, every):
    """Bringing in the target rewrites the worktree, in which a person has been at work."""
    give_user_work(world)
    job = edited_job(world)
    world.commit({"later.txt": "later\n", "later/more.txt": "more\n"})
    user = files_in(world.repo)
    own = ["README.md", "app.txt", "docs/new.txt", f"loose-{job.id}.txt", f"staged-{job.id}.txt"]
    arguments = {"job_id": job.id, "prompt": "echo done", "update": True}
    with faults() as run:
        for _ in run.sweep("follow_up_job", arguments, in_runner=True, every=every):
            _assert_in_order(world, world.job(job.id))
            assert files_in(world.repo) == user
            assert [each.path for each in world.api.review_job(job.id).files] == own
            world.api.merge_job(job.id, allow_incomplete=True)
            assert world.git("diff", "--name-only", "main~", "main").split() == own
            assert "staged" not in world.git("show", "main:app.txt")
