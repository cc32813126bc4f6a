"""Jobs change at random from outside, and each open screen comes to agree with `show --json`."""

import json
import random
from contextlib import suppress

import pytest

from orchestrator.errors import SidebranchError
from tests.support.tools import IS_LONG
from tests.support.world import HOLD, wait_until

READ = {
    "list": """id => {
      const row = document.getElementById(`job-${id}`);
      return {state: row.querySelector(".state").textContent, words: row.textContent};
    }""",
    "compare": """id => {
      const column = document.getElementById(`job-${id}`);
      const lines = document.querySelectorAll(`[data-job="${id}"] .text.ins`);
      return {
        state: column.querySelector(".state").textContent,
        words: column.querySelector(".standing").textContent,
        added: [...lines].map((line) => line.textContent),
      };
    }""",
    "job": """() => {
      document.querySelector("#stale:not([hidden]) button")?.click();
      return {
        state: document.querySelector("#heading .state").textContent,
        words: document.querySelector(".decision").textContent,
        added: [...document.querySelectorAll(".text.ins")].map((line) => line.textContent),
      };
    }""",
}


def expected(world, job):
    """Worked out here from the JSON, and not by the code that the screens use."""
    review = json.loads(world.cli("show", job.id, "--json").stdout)
    job, blockers = review["job"], [each["code"] for each in review["blockers"]]
    if job["review"] == "pending" and job["status"] == "completed":
        is_failed = "CHECKS_FAILED" in blockers
        state = "Checks failed" if is_failed else "To review"
        state = "Checks stale" if job["checks_passed"] is None and not is_failed else state
    else:
        state = job["status" if job["review"] in (None, "pending") else "review"].title()
    patch = world.api.get_job_diff(job["id"]).diff.splitlines()
    return {
        "state": state,
        "conflict": "MERGE_CONFLICT" in blockers,
        "passed": bool(job["checks_passed"]) and "CHECKS_FAILED" not in blockers,
        "ready": state == "To review" and not blockers,
        "added": [line[1:] for line in patch if line.startswith("+") and line[:3] != "+++"],
    }


def shown(tab, screen, job):
    seen = tab.evaluate(READ[screen], job.id)
    words = seen.pop("words")
    seen |= {"conflict": "Conflicts with main" in words, "passed": "passed" in words}
    return seen if screen == "list" else seen | {"ready": "Ready to merge" in words}


def change(world, chance, job, mark):
    """One thing that a person or another program might do. Returns its name."""
    api, job = world.api, world.job(job.id)
    own = f"{job.name}.txt"

    def follow_up():
        api.follow_up_job(job.id, f"echo {mark} > {own}; {HOLD}", update=chance.random() < 0.5)
        wait_until(lambda: world.api.get_job_log(job.id).text.endswith("holding\n"), "it to hold")

    if job.review is None:
        moves = {"release": lambda: world.release(job), "kill": lambda: api.kill_job(job.id)}
    elif job.review == "pending":
        moves = {
            "follow up": follow_up,
            "edit": lambda: world.write({own: f"{mark}\n"}, cwd=job.worktree),
            "break": lambda: (world.write({own: "bad\n"}, cwd=job.worktree), api.check_job(job.id)),
            "commit": lambda: world.commit({own: f"main {mark}\n"}),
            "merge": lambda: api.merge_job(job.id, allow_incomplete=True),
            "discard": lambda: api.discard_job(job.id),
        }
    else:
        moves = {"undo": lambda: api.undo_operation(job.last_operation_id)}
    name = chance.choice(list(moves))
    with suppress(SidebranchError):  # a refusal is something to agree with too
        moves[name]()
    return name


@pytest.mark.parametrize("seed", range(8 if IS_LONG else 1))
def test_every_screen_comes_to_agree_with_show(world, site, page, seed):
    chance, checks = random.Random(seed), ["! grep -qx bad *.txt"]
    jobs = [world.run(f"echo {name} > {name}.txt", name=name, checks=checks) for name in "ab"]
    page.set_viewport_size({"width": 1280, "height": 2400})  # files load when they are near
    tabs = [("list", page, jobs), ("compare", page.context.new_page(), jobs)]
    tabs += [("job", page.context.new_page(), [job]) for job in jobs]
    for screen, tab, (job, *_) in tabs:
        urls = {"list": site.url, "compare": site.compare_url(*jobs), "job": site.job_url(job)}
        tab.goto(urls[screen])

    for turn in range(20 if IS_LONG else 5):
        print(turn, [change(world, chance, job, f"turn {turn}") for job in jobs])
        truth, faults = {job.id: expected(world, job) for job in jobs}, []

        def agree(truth=truth, faults=faults):
            faults[:] = [
                (screen, job.name, key, value, truth[job.id][key])
                for screen, tab, on_it in tabs
                for job in on_it
                for key, value in shown(tab, screen, job).items()
                if value != truth[job.id][key]
            ]
            return not faults

        try:
            wait_until(agree, "the screens to agree")
        finally:
            print(*faults, sep="\n")
