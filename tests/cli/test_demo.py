import pytest

from tests.cli.support import as_json, refusal, stand_in
from tests.support.world import wait_until

pytestmark = pytest.mark.cold


def test_the_demo_goes_round_the_loop_and_touches_nothing_of_the_users(empty_world, monkeypatch):
    world = empty_world
    (world.home / ".gitconfig").unlink()
    (temporary := world.root / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    stand_in(world, monkeypatch, "codex", f"touch {world.root}/codex-ran")

    steps = as_json(world, "demo", cwd=world.home)["steps"]

    results = {step["tool"]: step["result"] for step in steps if "tool" in step}
    outputs = {step["command"]: step["output"] for step in steps if "command" in step}
    assert results["review_job"]["job"]["checks_passed"] is True
    assert '+echo "Hello, $1!"' in results["get_job_diff"]["diff"]
    assert results["merge_job"]["commit"][:7] in outputs["git log --oneline --no-decorate"]
    assert results["discard_job"]["job"]["review"] == "discarded"
    waits = [step["result"]["jobs"] for step in steps if step.get("tool") == "await_jobs"]
    assert any(job["question"] for jobs in waits for job in jobs)
    assert [job["review"] for job in waits[-1]] == ["merged"] * 4
    assert [run["kind"] for job in waits[-1] for run in job["runs"]].count("fix") == 2
    assert len(outputs["git show main:CHANGES.md"].splitlines()) == 5
    assert len(outputs["git log --oneline --no-decorate"].splitlines()) == 6
    assert (outputs["git status --short"], outputs["git branch"]) == (" M NOTES.md", "* main")
    assert len(outputs["git worktree list"].splitlines()) == 1
    assert not (world.root / "codex-ran").exists() and not world.state.exists()
    assert list(temporary.iterdir()) == list(world.home.iterdir()) == []
    wait_until(lambda: not world.processes(), "the demo's processes to end")


def test_the_demo_names_a_missing_agent(empty_world):
    error = refusal(empty_world, "demo", "--agent", "codex", cwd=empty_world.home)
    assert error["code"] == "AGENT_NOT_FOUND"
