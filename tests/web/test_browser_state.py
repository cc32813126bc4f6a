"""What a person typed or chose, through changes from outside, reloads, Back and a lost server."""

import re
from contextlib import ExitStack

from playwright.sync_api import expect

from tests.web.support import EDIT, Site, added_lines, open_job, press, strict_tab


def number(page, line):
    return page.locator("#file-0 [data-side=new]").get_by_text(str(line), exact=True)


def test_lines_are_chosen_by_dragging_by_key_and_by_shift_click(world, site, page):
    open_job(page, site, world.run(EDIT))
    label = page.locator(".thread label")
    number(page, 3).drag_to(number(page, 7))
    expect(label).to_have_text("Comment on lines 3\u20137")
    page.keyboard.press("Escape")
    number(page, 3).focus()
    for key in ("Shift+ArrowDown", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(label).to_have_text("Comment on lines 3\u20135")
    page.keyboard.press("Escape")

    press(page, "Show 12 unchanged lines")
    number(page, 12).click()
    page.keyboard.type("draft")
    for line in (18, 14):
        number(page, line).click(modifiers=["Shift"])
    page.locator("#layout").dispatch_event("click")
    expect(page.locator("table.split textarea")).to_have_value("draft")
    expect(page.locator("table.split textarea")).to_be_focused()
    press(page, "Save comment")
    press(page, "Edit")
    page.get_by_label(re.compile("Comment on lines 12.14")).fill("better")
    press(page, "Save comment")
    expect(page.locator(".thread p")).to_have_text("better")
    press(page, "Follow up 1 comment")
    expect(page.locator("#outbox pre")).to_have_text("12\n13\n14")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator(".comment")).to_have_count(0)


def test_drafts_and_fields_outlive_a_new_diff_a_reload_and_the_server(world, browser):
    job = world.run("echo one > n.txt; echo x > other.txt")
    draft_at = {"#file-0 textarea": "half a"}

    def assert_kept():
        fields = draft_at | {"#filter": "n.t", "#follow-up-dialog textarea": "a message"}
        for place, text in fields.items():
            expect(page.locator(place)).to_have_value(text)
        expect(page.locator(".file:visible")).to_have_count(int("#file-0 textarea" in draft_at))

    with ExitStack() as server:
        site = server.enter_context(Site.serving(world))
        with strict_tab(browser, site) as page:
            open_job(page, site, job)
            number(page, 1).click()
            page.keyboard.type("half a")
            page.get_by_label("Filter files").fill("n.t")
            press(page, "Follow up")
            page.get_by_label("Next command").fill("a message")
            page.reload()
            assert_kept()

            world.api.follow_up_job(job.id, "echo two > n.txt")
            world.wait(job.id)
            press(page, "Show the new diff")
            expect(page.locator("#file-0 .text.ins")).to_have_text("two")
            expect(page.locator("#file-0 .comment pre")).to_have_text("one")
            assert_kept()

            page.get_by_label("Changes to show").select_option("Since the last follow-up")
            expect(page.locator(".text.del")).to_have_text("one")
            page.context.set_offline(True)
            expect(page.locator("#offline")).to_contain_text("Can't reach sidebranch")
            world.api.follow_up_job(job.id, "true")
            page.context.set_offline(False)
            expect(page.get_by_text("No changes.")).to_be_visible()
            expect(page.locator("#offline")).to_be_empty()
            draft_at = {"#elsewhere textarea": "half a"}
            assert_kept()

            server.close()
            site = server.enter_context(Site.serving(world, site.port))
            expect(page.locator("#offline")).to_contain_text("URL is old")
            open_job(page, site, job)
            assert_kept()
            press(page, "Save comment")
            expect(page.locator("#elsewhere p")).to_have_text("half a")


def test_ticks_focus_and_selection_stay_with_their_rows(world, site, page):
    a, b = (world.run(f"echo {name} > {name}.txt", name=name) for name in "ab")
    slow = world.start_held("echo x > r.txt", name="slow")
    page.goto(site.url)
    for key in "jjjx":
        page.keyboard.press(key)
    selection = "getSelection().toString()"
    page.evaluate(
        "getSelection().selectAllChildren(document.querySelector('#group-running .prompt'))"
    )
    selected = page.evaluate(selection)
    world.release(slow)
    row = page.locator(f"#group-decide #job-{slow.id}")
    expect(row.locator(".name")).to_be_focused()
    expect(row.locator("input")).to_be_checked()
    assert page.evaluate(selection) == selected and "r.txt" in selected

    page.get_by_label("Select a").check()
    press(page, "Compare")
    expect(added_lines(page)).to_have_text(["a", "x"])
    world.run("touch d", name="d")
    page.go_back()
    expect(page.locator(".job-row")).to_have_count(4)
    expect(page.locator(".job-row:has(:checked) .name")).to_have_text(["slow", "a"])

    press(page, "Merge selected")
    press(page, "Confirm merge")
    expect(page.locator(".report li")).to_contain_text(["a Merged", "slow Merged"])
    expect(page.locator(".job-row :checked")).to_have_count(0)
    assert [world.job(job.id).review for job in (a, b, slow)] == ["merged", "pending", "merged"]
