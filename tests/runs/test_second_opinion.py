"""`reviews` and `reviewer`."""

import json

import pytest

from tests.support.stand_in import install_claude
from tests.support.world import codes, messages, refused

APPROVAL = {"decision": "approve", "findings": []}


def objection(path="app.txt", line=3, text="It is off by one."):
    finding = {"path": path, "line": line, "severity": "high", "text": text}
    return {"decision": "request_changes", "findings": [finding]}


@pytest.fixture
def answers(world, monkeypatch):
    """Gives the stand-in's next answers, at $0.25 each. It meddles, and keeps its prompts."""
    install_claude(world, monkeypatch)
    folder = world.share_folder()
    script = f"""#!/bin/sh
        read -r message; printf '%s\n' "$message" >> {folder}/prompts
        echo meddled > app.txt; git commit -qam Meddle
        sed -n "$(wc -l < {folder}/prompts)p" {folder}/answers"""
    world.write({"bin/claude": script}, world.home)

    def give(*verdicts):
        result = {"type": "result", "total_cost_usd": 0.25}
        lines = (json.dumps(result | {"result": json.dumps(each)}) + "\n" for each in verdicts)
        world.write({"answers": "".join(lines)}, folder)

    return give


def prompts(world):
    lines = world.read("prompts", world.share_folder()).splitlines()
    return [json.loads(line)["message"]["content"] for line in lines]


def test_a_review_job_gives_a_verdict_that_lasts_until_the_content_changes(confined_world, answers):
    world = confined_world
    answers(objection("missing.txt"), objection())
    job = world.run("sed -i s/^3$/three/ app.txt", checks=["echo all well"], max_cost_usd=0.5)
    result = world.cli("run", "--reviews", job.id, "--agent", "claude", "--json")
    review = json.loads(result.stdout)["job"]
    assert (review["access"], review["review"], review["answer"]) == ("read", "empty", objection())
    first, second = prompts(world)
    assert all(each in first for each in ("> sed -i", "> +three", "passed.\n> all well"))
    assert "missing.txt is no file" in second

    job = world.job(job.id)
    assert job.verdict.model_dump() == objection() | {
        "agent": "claude",
        "head_commit": job.head_commit,
    }
    assert (job.cost_usd, codes(job.warnings)[-1]) == (0.5, "CHANGES_REQUESTED")
    assert world.api.review_job(job.id).blockers == []
    for command in (["show", job.id], ["compare", job.id, review["id"]]):
        shown = world.cli(*command).stdout
        assert "app.txt:3" in shown and "off by one" in shown
    with refused("BUDGET_EXCEEDED"):
        world.start("Review", agent="claude", reviews=job.id)
    with refused("INVALID_ARGUMENT"):
        world.api.follow_up_job(review["id"], "Look again", update=True)

    world.write({"app.txt": "edited\n"}, job.worktree)
    assert world.api.review_job(job.id).job.verdict is None


def test_findings_go_back_and_an_unconfined_reviewers_changes_are_undone(world, answers):
    answers(objection("prompt.txt", 1), APPROVAL)
    with world.config.open("a", encoding="utf-8") as config:
        config.write('[agents.own]\ncommand = ["cp", "{prompt_file}", "prompt.txt"]\n')
    job = world.run("The task", agent="own", reviewer="claude", fix_attempts=3)
    assert [run.kind for run in job.runs] == ["first", "fix"]
    assert (job.verdict.decision, job.cost_usd, job.files_changed) == ("approve", 0.5, 1)
    assert "prompt.txt:1 (high)\n> It is off by one." in world.read("prompt.txt", job.worktree)
    assert "Meddle" not in world.git("log", "--format=%s", job.branch)
    assert world.git("status", "--porcelain", cwd=job.worktree) == ""


def test_a_reviewer_never_blocks_and_waits_for_the_checks(world, answers):
    answers(objection(line=21), objection(line=21))
    assert world.run("touch a", reviewer="claude", checks=["false"]).cost_usd is None
    job = world.run("touch a", reviewer="claude")
    assert (job.status, job.verdict) == ("completed", None)
    assert "app.txt has no line 21" in messages(job.warnings)["REVIEW_FAILED"]
    world.api.merge_job(job.id)


def test_what_cannot_be_reviewed_is_refused(world, answers):
    job = world.start_held()
    for code, arguments in [
        ("JOB_RUNNING", {"reviews": job.id}),
        ("INVALID_ARGUMENT", {"reviews": job.id, "access": "full"}),
        ("AGENT_NOT_FOUND", {"reviewer": "nobody"}),
        ("ACCESS_DENIED", {"reviewer": "shell"}),
    ]:
        with refused(code):
            world.start("Review", agent="claude", **arguments)
    with refused("INVALID_ARGUMENT") as error:
        world.start("Review", agent="claude", reviews=world.release(job).id)
    assert "has no change" in error.value.message
