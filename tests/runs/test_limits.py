"""A run's time limit and budgets, and falling back to another agent."""

import pytest

from orchestrator.jobs.limits import positive_variable
from tests.support.commands import follow_up
from tests.support.stand_in import install_claude
from tests.support.world import HOLD, refused, wait_until


@pytest.mark.quick
def test_a_follow_up_has_the_time_limit_of_the_last_run(world):
    job = follow_up(world, world.run("touch a"), timeout_seconds=0.5)
    job = follow_up(world, job, "sleep 600")
    assert "0.5 s" in job.error.message


@pytest.mark.quick
def test_a_rate_limit_falls_back_from_the_same_base(either_world, monkeypatch):
    world = either_world
    install_claude(world, monkeypatch)
    job = world.run("$ ls > seen; reply 1 Done", agent="claude:limited", fallback=["claude:other"])
    assert (job.status, job.model, job.cost_usd, job.files_changed) == (
        "completed",
        "other",
        1.25,
        1,
    )
    assert "half-done" not in world.read("seen", job.worktree)
    assert [run.error and run.error.code for run in job.runs] == ["RATE_LIMITED", None]
    world.git("gc", "-q", "--prune=now")
    assert world.git("show", f"{job.runs[0].head_commit}:half-done.txt") == "half"


def test_an_agents_own_failure_does_not_fall_back(world, monkeypatch):
    install_claude(world, monkeypatch)
    job = world.run("$ refuse 400", agent="claude", fallback=["claude:other"])
    assert (job.error.code, len(job.runs)) == ("AGENT_FAILED", 1)


def test_a_job_is_stopped_once_it_is_known_to_be_over_its_budget(world, monkeypatch):
    install_claude(world, monkeypatch)
    job = world.run("$ touch a; reply 2 Going; sleep 600", agent="claude", max_cost_usd=1)
    assert (job.error.code, job.cost_usd, job.files_changed) == ("BUDGET_EXCEEDED", 2, 1)
    with refused("BUDGET_EXCEEDED"):
        world.api.follow_up_job(job.id, "More")


def test_the_daily_budget_stops_queued_and_new_jobs(world, monkeypatch):
    install_claude(world, monkeypatch)
    world.configure("daily_budget_usd = 1\nmax_running = 1")
    first = world.start(f"$ {HOLD}; reply 2 Done", agent="claude")
    queued = world.start("$ reply 2 Done", agent="claude")
    assert (
        world.release(wait_until(lambda: (j := world.job(first.id)).worktree and j)).error is None
    )
    assert world.wait(queued.id).error.code == "BUDGET_EXCEEDED"
    with refused("BUDGET_EXCEEDED"):
        world.start("$ reply 2 Done", agent="claude")
    assert world.run("echo free").summary == "free"


@pytest.mark.quick
@pytest.mark.parametrize("text", ["0", "-5", "soon", "", "inf", "nan"])
def test_a_limit_that_is_no_positive_number_means_the_default(monkeypatch, text):
    monkeypatch.setenv("MCP_CLI_TIMEOUT_MS", text)
    assert positive_variable("MCP_CLI_TIMEOUT_MS") is None
