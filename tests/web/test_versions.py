"""All that a job's screen shows is of one version of the job, or is marked as older."""

import sys

from playwright.sync_api import expect

from tests.web.support import EDIT, added_lines, assert_accessible, focused, open_job, press


def test_a_running_jobs_diff_grows_in_place_and_viewed_marks_follow_the_files(world, site, page):
    job = world.start_held("seq 80 > b.txt; seq 400 > c.txt")
    open_job(page, site, job)
    b, c = (page.locator(f".file[data-path='{name}.txt']") for name in "bc")
    expect(b.locator(".text")).to_have_count(80)
    page.keyboard.type("jx")
    expect(c).to_be_focused()
    expect(page.locator("#viewed")).to_have_text("1 of 2 viewed")
    expect(b.locator("table")).to_be_hidden()
    c.locator(".text").nth(299).scroll_into_view_if_needed()
    last = c.locator(".text").nth(399)
    last.scroll_into_view_if_needed()

    world.write(
        {"a.txt": "new\n", "c.txt": world.read("c.txt", job.worktree) + "401\n"}, job.worktree
    )
    expect(c.locator(".text")).to_have_count(401)
    expect(last).to_be_in_viewport()
    expect(page.locator("#viewed")).to_have_text("1 of 3 viewed")
    page.reload()
    page.get_by_role("link", name="b.txt").click()
    expect(page.get_by_label("Viewed b.txt")).to_be_checked()

    world.write({"b.txt": "other\n"}, job.worktree)
    expect(b.get_by_text("Changed since you viewed it")).to_be_visible()
    expect(b.get_by_text("other")).to_be_visible()
    expect(page.get_by_label("Viewed b.txt")).not_to_be_checked()
    expect(page.locator("#viewed")).to_be_empty()
    expect(page.locator("#stale")).to_be_hidden()


def test_a_cancelled_tick_lands_nothing_and_stale_checks_never_pass(world, site, page):
    job = world.run("echo good > n.txt", checks=["grep -q good n.txt"])
    open_job(page, site, job)
    press(page, "Comment on added line 1")
    page.keyboard.type("Why?")
    page.keyboard.press("Control+Enter")
    expect(focused(page)).to_have_text("1")
    world.write({"n.txt": "bad\n"}, cwd=job.worktree)
    expect(page.locator("#stale .older")).to_be_visible()
    expect(page.locator(".comment .older").first).to_be_visible()
    expect(page.locator(".check")).to_have_count(0)
    assert_accessible(page)
    page.get_by_role("button", name="Show the new diff").press("Enter")
    expect(added_lines(page)).to_have_text(["bad"])
    expect(page.locator("#stale")).to_be_hidden()
    expect(focused(page)).to_have_count(1)

    dialog = page.get_by_role("dialog")
    press(page, "Merge")
    dialog.get_by_label("Skip the checks").check()
    dialog.get_by_label("Into branch").fill("elsewhere")
    dialog.get_by_label("Commit message").fill("My words")
    press(page, "Cancel")
    press(page, "Merge")
    expect(dialog.get_by_label("Into branch")).to_be_empty()
    expect(dialog.get_by_label("Commit message")).to_have_value("My words")
    press(page, "Confirm merge")
    expect(dialog.locator(".refusal")).to_contain_text("CHECKS_FAILED")
    expect(dialog.locator("#merge-obstacles")).to_contain_text("Needs a look: red")
    press(page, "Cancel")
    expect(focused(page)).to_have_text("Merge")
    assert world.git("ls-files", "n.txt") == ""

    world.write({"n.txt": "good, unchecked\n"}, cwd=job.worktree)
    press(page, "Show the new diff")
    expect(added_lines(page)).to_have_text(["good, unchecked"])
    press(page, "Discard")
    press(page, "Confirm discard")
    expect(page.locator("#verdict")).to_have_text("Discarded")
    expect(focused(page)).to_have_count(1)
    expect(page.locator(".check")).to_have_count(0)
    assert "passed" not in site.rows()[job.name]


def test_a_comment_tells_the_agent_where_its_line_is_now(world, site, page):
    job = world.run(f"{EDIT}; sed -i '1i top\\\nof it' app.txt")
    world.api.follow_up_job(job.id, "sed -i '/^five$/d; /^7$/d; /^top$/d' app.txt")
    open_job(page, site, world.wait(job.id))
    page.get_by_label("Changes to show").select_option("Since the last follow-up")
    expect(page.locator(".text.del")).to_have_text(["top", "five", "7"])
    for count, label in enumerate(("removed line 7", "removed line 9", "line 11"), 1):
        page.get_by_role("button", name=f"Comment on {label}", exact=True).first.click()
        page.keyboard.type("Why?")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".thread p")).to_have_count(count)
    press(page, "Follow up 3 comments")
    page.get_by_label("Next command").fill("true")
    press(page, "Send")
    expect(page.locator("#outcome")).to_contain_text("Sent")
    sent = site.get(f"/jobs/{job.id}/text", part="prompt", run=2).text.replace("# ", "")
    assert (
        "app.txt:5 (near here; the quoted code has since been changed or removed)\n```\nfive"
        in sent
    )
    assert "app.txt:7 (before your change)\n```\n7\n" in sent
    assert "app.txt:8\n```\n9\n" in sent


CALC = "def double(n):\n    return 2 * n\n" + "\n" * 9 + "NAME = 'calc'\n"
TEST = "from calc import double\n\ndef test_double():\n    assert double(2) == {}\n"


def test_a_question_comes_first_and_evidence_stands_on_its_files_and_lines(world, site, page):
    ignored = {".gitignore": "__pycache__\n.pytest_cache\n"}
    world.commit({"calc.py": CALC, "test_calc.py": TEST.format(4)} | ignored)
    world.write({"calc.py": f"# mine\n# too\n\n\n{CALC}"})
    checks = [f"{sys.executable} -m pytest -q -p no:xdist"]
    job = world.run("echo 'QUESTION: Twice or **thrice**?'", checks=checks)
    page.goto(site.url)
    expect(page.locator(".job-row")).to_contain_text("Asks: Twice or")
    open_job(page, site, job)
    expect(page.locator("#conversation > :first-child strong")).to_have_text("thrice")
    press(page, "Answer")
    answer = "sed -i \"s/2 \\*/3 */; s/'calc'/'sums'/\" calc.py; sed -i s/4/6/ test_calc.py"
    page.get_by_label("Next command").fill(answer)
    press(page, "Send")
    expect(page.locator("#verdict")).to_contain_text("Old tests fail", timeout=60_000)
    expect(page.locator("#question")).to_have_count(0)
    expect(page.locator("#standing")).to_contain_text("1 test passed on the job's base")
    expect(page.locator(".file-head:has(.evidence) h3")).to_have_text(["test_calc.py"])

    press(page, "Prove the tests")
    expect(page.locator("#standing")).to_contain_text("Its tests fail without", timeout=60_000)
    expect(page.locator(".unguarded")).to_contain_text(["NAME = 'sums'No check fails"])
    assert_accessible(page)
    world.write({"more.py": ""}, cwd=job.worktree)
    expect(page.locator(".evidence")).to_have_count(0)
    expect(page.locator("#standing")).not_to_contain_text("Evidence")
