"""`answer_schema` and `attachments`."""

import json

import pytest

from orchestrator.runs.fitting import InvalidAnswer, parse_answer
from tests.support.world import refused

SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


def test_a_misfit_goes_back_once(world):
    script = """grep -q "not of type 'integer'" && [ $0 = --model=able ] && n=3 || n='"x"'
        printf 'Here:\\n```json\\n{"n": %s}\\n```\\n' $n"""
    command = json.dumps(["sh", "-c", script, "--model={model}"])
    world.configure(f"[agents.own]\ncommand = {command}\n")
    job = world.run("Count", agent="own:able", answer_schema=SCHEMA)
    assert (job.status, job.answer) == ("completed", {"n": 3})

    job = world.run("Count", agent="own:unable", answer_schema=SCHEMA)
    assert (job.error.code, job.answer) == ("INVALID_ANSWER", None)
    assert "$.n" in job.error.message
    assert world.api.get_job_log(job.id).text.count("Here:") == 2


def test_a_long_answer_is_left_out_of_lists(world):
    job = world.run("touch a; echo [$(seq -s, 2000)]", answer_schema={"type": "array"})
    assert job.answer == world.api.review_job(job.id).job.answer == list(range(1, 2001))
    assert [each.answer for each in world.api.find_jobs().jobs] == [None]


@pytest.mark.parametrize("text", ["", "Done.", "NaN", '"\\ud800"', "[" * 100 + "]" * 100])
def test_what_callers_could_not_read_is_a_misfit(text):
    with pytest.raises(InvalidAnswer):
        parse_answer({}, text)


def test_a_bad_schema_is_refused_at_the_start(world):
    for schema in ({"type": "thing"}, {"$ref": "#/$defs/none"}, {"pattern": "("}, {"$schema": 1}):
        with refused("INVALID_ARGUMENT") as error:
            world.start("true", answer_schema=schema)
        assert "answer_schema" in error.value.message
    assert world.api.find_jobs().jobs == []


def test_attachments_can_be_read_but_not_changed_and_reach_no_commit(back_end, confined_world):
    world = confined_world
    world.write({"one/build.log": "first\n", "two/build.log": "second\n"}, world.root)
    script = "cd $SIDEBRANCH_ATTACHMENTS; ! echo changed > build.log && cat build.log 2-build.log"
    job = world.run(script, attachments=["../one/build.log", str(world.root / "two/build.log")])
    assert (job.summary, job.review) == ("first\nsecond", "empty")


def test_a_secret_or_what_is_no_file_is_refused_as_an_attachment(world):
    world.write({".ssh/key": "dummy"}, world.home)
    (world.repo / "link").symlink_to(world.home / ".ssh/key")
    for path, code in {
        "~/.ssh/key": "ACCESS_DENIED",
        "link": "ACCESS_DENIED",
        "missing.png": "INVALID_ARGUMENT",
        ".": "INVALID_ARGUMENT",
    }.items():
        with refused(code):
            world.start("true", attachments=[path])
    assert world.api.find_jobs().jobs == []
