"""Every outcome reaches a caller, and nothing that a caller gave is dropped in silence."""

import pytest

from tests.cli.support import as_json
from tests.support.commands import follow_up, trust
from tests.support.world import codes, wait_until

pytestmark = pytest.mark.quick


def listed(world):
    return {job.id for job in world.api.find_jobs().jobs}


@pytest.fixture
def unseen(world):
    jobs = [world.start("exit 3"), world.start("echo 42")]
    wait_until(lambda: not world.processes())
    return jobs


def test_an_outcome_is_listed_until_it_is_told(world, unseen):
    failed, answered = unseen
    world.api.prune_jobs()
    world.api.get_job_diff(failed.id)
    assert listed(world) == {failed.id, answered.id} and answered.id in world.cli("list").stdout
    world.cli("show", answered.id)
    assert listed(world) == {failed.id}
    world.api.discard_job(failed.id)
    assert listed(world) == set()


def test_a_wait_with_no_ids_tells_each_outcome_once(world, unseen):
    jobs = as_json(world, "wait", status=1)["jobs"]
    assert [(job["status"], job["summary"]) for job in jobs] == [
        ("failed", None),
        ("completed", "42"),
    ]
    assert world.api.await_jobs().jobs == []
    world.api.follow_up_job(unseen[1].id, "echo 43")
    wait_until(lambda: not world.processes())
    assert [job.summary for job in world.api.await_jobs().jobs] == ["43"]


def test_an_unseen_job_does_not_make_a_name_ambiguous(world):
    world.start("true", name="same")
    wait_until(lambda: not world.processes())
    job = world.run("touch a", name="same")
    assert world.api.merge_job("same").job.id == job.id


@pytest.mark.parametrize("how", ["squash", "merge", "apply", "kept"])
def test_the_diff_of_a_merged_job_is_what_landed(world, how):
    job = world.run("sed -i s/^10$/landed/ app.txt")
    world.commit({"later": "later\n"})
    world.api.merge_job(job.id, strategy="squash" if how == "kept" else how, keep=how == "kept")
    world.api.prune_jobs()
    diff = world.api.get_job_diff(job.id, context=0).diff
    assert diff.endswith("\n-10\n+landed\n") and "later" not in diff
    assert world.cli("diff", job.id, "-U1").stdout.endswith("\n 9\n-10\n+landed\n 11\n")


def test_the_calls_model_wins_over_the_default_agents(world):
    agent = '[agents.mine]\ncommand = ["echo", "{model}"]\n'
    world.configure(f'default_agent = "mine:usual"\n{agent}')
    job = world.run("Do it", agent=None, model="chosen")
    assert (job.summary, job.warnings) == ("chosen", [])
    job = world.run("Do it", agent="mine:own", model="chosen")
    assert (job.summary, codes(job.warnings)) == ("own", ["ARGUMENT_IGNORED"])


@pytest.mark.parametrize(
    "given",
    [{"model": "m"}, {"reasoning_effort": "high"}, {"max_cost_usd": 1}, {"fix_attempts": 1}],
)
def test_an_argument_that_has_no_effect_is_named(world, given):
    [warning] = world.run("echo done", **given).warnings
    assert warning.code == "ARGUMENT_IGNORED" and next(iter(given)) in warning.message


def test_a_message_for_an_apply_is_named(world):
    merged = world.api.merge_job(world.run("touch a").id, strategy="apply", message="Mine")
    assert codes(merged.job.warnings) == ["ARGUMENT_IGNORED"]


def test_a_follow_up_has_the_time_limit_of_the_last_run(world):
    job = follow_up(world, world.run("touch a"), timeout_seconds=0.5)
    job = follow_up(world, job, "sleep 600")
    assert "0.5 s" in job.error.message


def test_other_peoples_text_is_shown_as_it_is(world):
    job = world.run("echo job > merge_job")
    world.commit({"merge_job": "main\n"})
    told = world.cli("merge", job.id).stderr
    assert "in merge_job." in told and "`sidebranch follow-up --update`" in told
    trust(world, 'setup = "echo unknown option skip_checks in follow_up_job {check}; false"\n')
    shown = world.cli("show", world.run("true").id).stdout
    assert "unknown option skip_checks in follow_up_job {check}\n" in shown.replace(" [SETUP", "\n")
