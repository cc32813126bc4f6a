"""With a SIGKILL before any step, a job that lands by itself never does so twice, or unchecked."""

import pytest

from tests.proofs.faults import faults_in
from tests.proofs.observing import assert_sound, files_in
from tests.proofs.scenes import give_user_work

JOB = "echo job > shared"  # which also resolves a conflict there


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("scene", "every"), [("settles", 40), ("lands", 20), ("goes back", 10)])
def test_after_a_kill_it_has_landed_once_and_checked_or_it_waits(world, tmp_path, scene, every):
    checked = world.share_folder() / "checked"
    options = {"name": "job", "auto_merge": True, "fix_attempts": 1, "base": "main"}
    options["checks"] = [f"git rev-parse HEAD^{{tree}} >> {checked}"]
    if scene == "settles":
        world.api.find_jobs()
        call = "start_job", {"prompt": JOB, "agent": "shell", **options}
    else:  # merging the job below it starts the landing, whose runner is then the first
        below = world.run("touch below")
        world.run(JOB, after=[below.id], **options)
        world.commit({"shared" if scene == "goes back" else "moved": "user\n"})
        call = "merge_job", {"job_id": below.id}
    give_user_work(world)
    user = files_in(world.repo)

    def landed_trees():
        return world.git("log", "--format=%T", "--fixed-strings", f"--grep={JOB}").split()

    with faults_in(world, tmp_path) as run:
        for number, _ in enumerate(run.sweep(*call, in_runner=True, every=every)):
            job = world.wait("job")
            assert job.review == "merged" or number, "it lands if nothing kills it"
            assert len(landed_trees()) == (job.review == "merged")
            assert ("job" in files_in(world.repo).get("shared", "")) == (job.review == "merged")
            assert_sound(world)
            if job.review != "merged":
                world.api.follow_up_job(job.id, JOB, update=True)
                assert world.wait(job.id).review == "merged"
            [tree] = landed_trees()
            assert tree in world.read(checked).split()
            now = files_in(world.repo)
            assert now == user | {"shared": "job\n"} | ({"below": ""} if "below" in now else {})
            run.await_quiet()
