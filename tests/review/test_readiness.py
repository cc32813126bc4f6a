"""Which jobs are ready, why the others are not, and in what order lists show them."""

from orchestrator.jobs.records import problem
from orchestrator.review import listing
from orchestrator.review.readiness import urgency
from orchestrator.review.triage import Triage
from orchestrator.service import Service
from tests.support.plans import run_plan, set_line


def test_each_job_that_is_not_ready_says_why(world, monkeypatch):
    jobs = run_plan(
        world,
        left=set_line(1, "left"),
        middle=set_line(10, "middle"),
        red={"prompt": set_line(20, "red"), "checks": ["false"]},
        right=set_line(1, "right"),
        last=set_line(20, "last"),  # the job that it conflicts with would not land
        above={"prompt": "touch above", "after": ["middle"]},
        orphan={"prompt": "touch orphan", "after": ["red"]},
        ci="mkdir -p .github/workflows; touch .github/workflows/ci.yml",
        idle="true",
    )
    assert {name: job.reasons for name, job in jobs.items() if job.reasons} == {
        "red": ["red"],
        "right": ["conflicts with left"],
        "above": ["waits for middle"],
        "orphan": ["waits for red"],
        "ci": ["changes CI"],
    }
    assert [name for name, job in jobs.items() if job.ready] == ["left", "middle", "last"]
    context = Service(world.repo, "python").context()
    listed = Triage(context).jobs([job.id for job in jobs.values()])
    assert " ".join(job.name for job in listed) == "red right ci left middle last above orphan idle"

    # A job by itself is judged as in a list.
    assert world.api.review_job("right").job.reasons == ["conflicts with left"]
    reviews = world.api.await_jobs(["left", "middle"], with_review=True).reviews
    named = [[each.name for each in brief.conflicts_with] for brief in reviews.values()]
    assert named == [["right"], []]

    # A warning needs a look unless it is known to be a note.
    for code, reasons in (("TOOL_DENIED", []), ("NEW_KIND", ["new kind"])):
        with context.store.edit(jobs["left"].id) as stored:
            stored.warn(problem(code, "Something happened."))
        assert world.job("left").reasons == reasons
    assert world.job("right").ready

    def listed_reasons():
        pages = [world.api.find_jobs()]
        while cursor := pages[-1].next_cursor:
            pages.append(world.api.find_jobs(cursor=cursor))
        found = [job for page in pages for job in page.jobs]
        assert (len(found), found) == (7, sorted(found, key=urgency))
        return {job.name: job.reasons for job in found}

    # What an earlier list has found holds only while the checkout and the target stay the same.
    monkeypatch.setattr(listing, "_MOST_PER_PAGE", 4)
    assert listed_reasons()["middle"] == []
    world.write({"app.txt": "mine\n"})
    assert listed_reasons()["middle"] == ["your changes are in the way"]
    world.git("commit", "-qam", "Mine")
    assert listed_reasons()["middle"] == ["conflicts with main"]


def test_rival_attempts_are_each_ready_until_one_lands(world):
    ids = [job.id for job in world.api.start_attempts("touch f$$", ["shell"] * 2, name="try").jobs]
    assert [job.ready for job in world.api.await_jobs(ids, timeout_seconds=120).jobs] == [True] * 2
    left_out = world.api.merge_jobs(ready=True).results
    assert [each.error["code"] for each in left_out] == ["INVALID_ARGUMENT"] * 2
    world.api.merge_job("try-2")
    assert world.job("try-1").reasons == ["try-2 landed instead"]


def test_a_list_notices_what_git_status_does_not(world):
    world.write({"notes/deep/mine": ""})
    run_plan(
        world,
        deep="mkdir -p notes/deep; echo job > notes/deep/new",
        hidden=set_line(1, "job"),
        below="touch below",
        above={"prompt": "touch above", "after": ["below"]},
    )
    world.git("update-index", "--assume-unchanged", "app.txt")
    elsewhere = world.api.merge_job("below", into="side")

    def not_ready():
        return {job.name for job in world.api.find_jobs().jobs if not job.ready}

    assert not_ready() == set()
    world.write({"notes/deep/new": "mine", "app.txt": "mine"})
    world.api.undo_operation(elsewhere.operation_id)
    assert not_ready() == {"deep", "hidden", "above"}


def test_a_task_that_is_listed_ahead_of_its_dependency_lands_after_it(world):
    above = {"prompt": "echo above > a", "after": ["below"]}
    jobs = run_plan(world, above=above, below="echo below > a")
    assert [job.reasons for job in jobs.values()] == [["waits for below"], []]
    landed = world.api.merge_jobs(ready=True).results
    assert [(each.name, each.error) for each in landed] == [("below", None), ("above", None)]
