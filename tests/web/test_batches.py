"""Several jobs at once, in Chromium: plans, batches, and what their dialog asks."""

import sys

import pytest
from playwright.sync_api import expect

from tests.web.support import (
    AGENT_CONFIG,
    Site,
    assert_accessible,
    focused,
    open_job,
    press,
)

IMPATIENT = """
from orchestrator.cli import main
from orchestrator.tasks import task
task.PATIENCE_SECONDS = 0.2
main()
"""


@pytest.fixture
def site(world):
    """A server for which all that has checks to run outlasts a request."""
    world.configure(AGENT_CONFIG)
    with Site.serving(world, program=[sys.executable, "-c", IMPATIENT]) as site:
        yield site


def files(world):
    return "".join(world.git("ls-files", "?").split())


def test_a_plan_is_triaged_landed_and_undone_on_one_screen(world, site, page):
    tasks = [
        {"name": "upper", "prompt": "touch b", "after": ["lower"]},
        {"name": "lower", "prompt": "touch a"},
        {"name": "left", "prompt": "touch c; sed -i 5s/.*/L/ app.txt"},
        {"name": "right", "prompt": "sed -i 5s/.*/R/ app.txt"},
        {"name": "broken", "prompt": "touch x", "checks": ["false"]},
    ]
    world.api.start_jobs(tasks, agent="shell")
    world.api.await_jobs(timeout_seconds=120)
    page.goto(site.url)
    plan = page.get_by_role("region", name="Plan of 5 jobs")
    expect(plan.locator(".tally")).to_have_text("2 to look at 3 ready")
    expect(plan.locator(".name")).to_have_text(["right", "broken", "lower", "upper", "left"])
    expect(plan.locator(".count")).to_have_text(list("45123"))
    expect(plan.locator(".needs .signals")).to_contain_text(["Conflicts with left", "Red"])
    expect(plan.locator(".job-row").nth(3)).to_contain_text("after lower")

    plan.get_by_role("button", name="Merge 3 ready").click()
    expect(page.locator("#queue strong")).to_have_text(["lower", "upper", "left"])
    expect(page.locator("#queue")).not_to_contain_text("builds on")
    press(page, "Confirm merge")
    expect(page.locator(".report li")).to_contain_text(["lower Merged", "upper Merged", "left M"])
    expect(plan.locator(".tally")).to_have_text("2 to look at 3 merged")
    assert files(world) == "abc"
    assert_accessible(page)

    plan.get_by_role("button", name="Undo merge").press("Enter")
    expect(page.locator("#undoable")).to_contain_text("lower, upper")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text("came back")
    expect(plan.locator(".tally")).to_have_text("2 to look at 3 ready")
    expect(page.locator(".report")).to_have_count(0)
    expect(focused(page)).to_have_count(1)
    assert files(world) == ""


def test_batches_queue_by_keyboard_and_report_their_end_however_late(world, site, page):
    gate = world.share_folder() / "closed"
    checks = [f"while [ -e {gate} ]; do sleep 0.1; done; ! [ -e c -a -e d ]"]
    jobs = {}
    for name, after in zip("abcde", ([], [], ["a"], [], []), strict=True):
        jobs[name] = world.start(f"touch {name}", name=name, checks=checks, after=after)
    world.api.await_jobs(timeout_seconds=120)
    gate.touch()
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(site.url)
    expect(page.locator("#merge-ready")).to_have_text("Merge 5 ready")

    def merge_by_key(names):
        for name in names:
            page.get_by_role("link", name=name, exact=True).last.press("x")
        page.keyboard.press("M")
        expect(page.locator("#queue strong")).to_have_text(sorted(names))
        expect(page.locator("#queue")).not_to_contain_text("builds on")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)

    merge_by_key("ab")
    expect(page.locator(".report .state")).to_have_text(["Merging"] * 2)
    expect(focused(page)).to_have_text("c")
    merge_by_key("cd")
    expect(focused(page)).to_have_text("e")
    expect(page.locator(".report h2")).to_contain_text(["under way"] * 2)
    expect(page.locator("#merge-ready")).to_have_text("Merge 1 ready")

    other = page.context.new_page()
    open_job(other, site, jobs["e"])
    press(other, "Run the checks")
    expect(other.locator(".report h2")).to_have_text("Checks of e: under way")
    page.reload()
    gate.unlink()
    expect(other.locator(".report")).to_contain_text("The checks passed")
    press(other, "Dismiss")
    expect(page.locator(".report h2")).to_contain_text(["1 refused", "done"])
    expect(page.locator(".report .refused")).to_contain_text("CHECKS_FAILED")
    assert files(world) == "abc"
    world.write({"d": "by hand"}, cwd=world.job(jobs["d"].id).worktree)
    expect(page.locator(".report .refused .older")).to_be_visible()

    page.mouse.wheel(0, 2000)
    expect(page.locator(".report h2").first).to_be_in_viewport()
    for undo, rest in (("c", "ab"), ("2 jobs", "")):
        press(page, f"Undo the merge of {undo}")
        press(page, "Confirm undo")
        expect(page.get_by_role("button", name=f"Undo the merge of {undo}")).to_have_count(0)
        expect(focused(page)).to_have_count(1)
        assert files(world) == rest


def test_the_dialog_starts_afresh_names_blockers_and_asks_about_rivals(world, site, page):
    prompt = "touch $SIDEBRANCH_JOB_ID"
    tries = world.api.start_attempts(prompt, ["shell"] * 3, name="try").jobs
    world.start(f"echo ghp_{'aB3' * 12} > k", name="key")
    world.start("touch x", name="red", checks=["false"])
    world.api.await_jobs(timeout_seconds=120)
    page.goto(site.url)
    for name in ("try-1", "try-2", "key", "red"):
        page.get_by_label(f"Select {name}").check()
    dialog = page.get_by_role("dialog")
    press(page, "Merge selected")
    expect(dialog.locator("#queue > li")).to_contain_text(["try-1", "try-2", "add a key", "red"])
    expect(dialog.locator(".notice")).to_contain_text("attempts at one task: try-1, try-2")
    dialog.get_by_label("Skip the checks").check()
    assert_accessible(page)
    press(page, "Cancel")

    press(page, "Merge selected")
    expect(dialog.get_by_label("Skip the checks")).not_to_be_checked()
    dialog.get_by_label("Accept a likely secret: key").check()
    press(page, "Confirm merge")
    expect(dialog.get_by_label("Land more than one attempt")).to_be_focused()
    page.keyboard.press("Space")
    press(page, "Confirm merge")
    expect(page.locator(".report li")).to_contain_text(["CHECKS_FAILED", *["Merged"] * 3])
    assert files(world) == "k"

    assert "attempts at one task" in site.act(tries[2], "merge")
    open_job(page, site, tries[2])
    press(page, "Merge")
    expect(dialog.locator(".notice")).to_contain_text("try-1 (merged), try-2 (merged), try-3")
