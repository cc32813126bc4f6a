"""An agent that needs a decision asks for it."""

import pytest

from orchestrator.runs.prompts import HOW_TO_ASK, question_in
from tests.support.commands import follow_up
from tests.support.stand_in import install_claude
from tests.support.world import codes, refused, wait_until


@pytest.mark.parametrize(
    ("message", "question"),
    [
        ("Half done.\nQUESTION: CSV or JSON?\n- CSV is smaller", "CSV or JSON?\n- CSV is smaller"),
        ("**QUESTION:** Which one?", "Which one?"),
        ("## QUESTION:\n\nWhich one?", "Which one?"),
        ("QUESTION:*.py too?", "*.py too?"),
        ("QUESTION: One?\nQUESTION: Two?", "One?\nQUESTION: Two?"),
        ("I have no QUESTION: all is done.", None),
        ("> QUESTION: quoted from the task", None),
        ("Done.\nQUESTION:", None),
    ],
)
def test_a_question_is_the_rest_of_the_message(message, question):
    assert question_in(message) == question


@pytest.mark.quick
def test_a_job_that_asks_holds_those_above_it_until_it_is_answered(world):
    told = world.root / "told"
    world.configure(f'[notify]\ncommand = ["sh", "-c", "cat >> {told}"]\n')
    tasks = [
        {"name": "asks", "prompt": "echo a > a; echo Half; echo 'QUESTION: CSV or JSON?'"},
        {"name": "above", "prompt": "cp format b", "after": ["asks"]},
        {"name": "fine", "prompt": "touch c", "checks": []},
    ]
    options = {"agent": "shell", "checks": ["test -e format"], "fix_attempts": 2}
    asks, above, _ = world.api.start_jobs(tasks, **options, wait_seconds=100).jobs
    assert (asks.status, asks.question, len(asks.runs)) == ("completed", "CSV or JSON?", 1)
    assert (asks.ready, asks.reasons[0]) == (False, "asks a question")
    assert world.cli("list").stdout.startswith(asks.id)
    assert "asks a question" in above.error.message
    wait_until(lambda: told.exists() and '"asks asks a question"' in world.read(told))
    assert "CSV or JSON?" in world.cli("show", "asks").stdout
    assert world.cli("wait", "asks").returncode == 1
    with refused("JOB_ASKS"):
        world.api.merge_job(asks.id, skip_checks=True)
    assert follow_up(world, asks, None, update=True).question == "CSV or JSON?"
    world.commit({"a": "in conflict"})
    assert follow_up(world, asks, None, update=True).question == "CSV or JSON?"

    assert follow_up(world, asks, "echo CSV | tee a > format").question is None
    assert world.read("b", world.wait(above.id).worktree) == "CSV\n"


def test_a_question_stays_in_sight_with_no_change_and_a_merge_can_pass_it(world, monkeypatch):
    install_claude(world, monkeypatch)
    told = world.share_folder() / "told"
    job = world.run(f'$ echo "$prompt" > {told}; reply 0 "QUESTION: Which?"', agent="claude")
    assert HOW_TO_ASK in told.read_text(encoding="utf-8")
    world.api.prune_jobs()
    assert [each.question for each in world.api.find_jobs().jobs] == ["Which?"]
    assert codes(world.api.review_job(job.id).blockers) == ["JOB_ASKS"]

    follow_up(world, job, '$ touch a; reply 0 "QUESTION: More?"')
    merged = world.api.merge_job(job.id, allow_incomplete=True)
    assert (merged.job.review, merged.job.question) == ("merged", None)
