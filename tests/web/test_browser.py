"""Chromium on real jobs. The `page` fixture fails a test on any console error."""

from playwright.sync_api import expect

from tests.support.world import HOLD
from tests.web.support import (
    EDIT,
    added_lines,
    assert_accessible,
    focused,
    open_job,
    press,
)


def test_a_merge_is_pinned_to_the_screen_and_refusals_are_explained(world, site, page):
    job = world.run(EDIT)
    open_job(page, site, job)
    world.api.follow_up_job(job.id, HOLD)
    expect(page.locator("#heading .state")).to_have_text("Running")
    world.write({"unseen.txt": "surprise\n"}, cwd=job.worktree)
    world.release(job)
    expect(page.locator("#stale")).to_be_visible()
    press(page, "Merge")
    press(page, "Confirm merge")
    expect(page.get_by_role("dialog")).to_contain_text("HEAD_MOVED")
    press(page, "Cancel")
    expect(added_lines(page)).to_have_text(["five"])
    press(page, "Show the new diff")
    expect(added_lines(page)).to_have_text(["five", "surprise"])

    tip = world.commit({"app.txt": world.read("app.txt").replace("\n5\n", "\nV\n")})
    press(page, "Merge")
    press(page, "Confirm merge")
    expect(page.get_by_role("dialog")).to_contain_text("MERGE_CONFLICT")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(["app.txt"])
    assert_accessible(page)
    assert world.git("rev-parse", "main") == tip

    press(page, "Cancel")
    press(page, "Send it back to resolve")
    page.get_by_label("Next command").fill("sed -i '/^[<=>|]/d; /^V$/d' app.txt")
    press(page, "Send")
    expect(page.locator(".text.del")).to_have_text(["V"])
    expect(page.get_by_text("Ready to merge")).to_be_visible()
    press(page, "Merge")
    press(page, "Confirm merge")
    expect(page.locator("#outcome")).to_contain_text("Merged into main")
    assert world.read("unseen.txt") == "surprise\n"


def test_the_keyboard_alone_kills_comments_discards_and_undoes(world, site, page):
    job = world.start_held(f"{EDIT}; echo new > b.txt")
    keys = page.keyboard
    page.goto(site.url)
    keys.press("j")
    keys.press("Enter")
    expect(added_lines(page)).to_have_text(["five", "new"])
    keys.type("Kill it? Discard it? ")  # stray text confirms nothing
    keys.press("Escape")
    assert world.job(job.id).status == "running"
    keys.press("K")
    keys.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text("Stopped")
    expect(page.locator("#verdict")).to_contain_text("Killed")

    keys.press("j")
    keys.press("c")
    keys.press("Escape")
    keys.press("ArrowDown")
    keys.press("Enter")
    keys.type("and this one")  # none of these letters is a shortcut here
    keys.press("Control+Enter")
    expect(page.locator(".thread .comment-head")).to_contain_text("line 6")
    expect(focused(page)).to_have_text("6")
    keys.press("s")
    expect(page.locator("table.split .thread p")).to_have_text("and this one")
    keys.press("v")
    expect(page.locator("table.split")).to_be_hidden()

    keys.press("D")
    keys.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text("Discarded")
    world.assert_nothing_left()
    keys.press("U")
    keys.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text("Undone")
    assert (world.job(job.id).status, world.job(job.id).review) == ("killed", "pending")

    keys.press("T")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    keys.press("?")
    page.get_by_label("Use single-key shortcuts").uncheck()
    keys.press("Escape")
    keys.press("T")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_the_list_puts_decisions_first_and_compares_attempts(world, site, page):
    other = world.make_repo(world.root / "other")
    world.api.merge_job(world.run("echo x > x.txt", name="landed").id)
    world.run(EDIT, name="elsewhere", cwd=str(other), checks=["false"])
    world.run("sed -i 's/^5$/V/' app.txt", name="roman")
    prompt = "$ echo same > same.txt; sed -i s/^5$/$SIDEBRANCH_JOB_ID/ app.txt"
    attempts = world.api.start_attempts(prompt, ["scripted"] * 2, name="try").jobs
    world.api.await_jobs(timeout_seconds=120)
    world.start_held(name="busy")

    page.goto(site.url)
    names = page.locator(".job-row .name")
    tries = [job.name for job in reversed(attempts)]
    expect(names).to_have_text([*tries, "elsewhere", "roman", "busy", "landed"])
    expect(page.locator(".needs .signals")).to_contain_text([*["Conflicts with roman"] * 2, "Red"])
    expect(page.locator(".job-row").nth(3)).to_contain_text("Ready")
    assert_accessible(page)

    page.get_by_label("Repository").select_option(label="other")
    expect(names).to_have_text(["elsewhere"])
    page.get_by_label("Search jobs").fill("nothing like it")
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.reload()
    page.get_by_role("link", name="Clear the filters").click()

    page.get_by_role("link", name="Compare 2 attempts").first.click()
    expect(added_lines(page)).to_have_count(3)
    assert sorted(added_lines(page).all_inner_texts()) == sorted(
        [*(job.id for job in attempts), "same"]
    )
    expect(page.get_by_role("region", name="same.txt")).to_contain_text("The same in all")
    assert_accessible(page)


def test_html_from_an_agent_or_a_repository_stays_text(world, site, page):
    # Whatever this fetched or ran would be a console error, a pop-up, or an element with this id.
    tag = "<img id=made src=missing onerror=alert(1)>"
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="40" onload="alert(1)">'
        f'<script>alert(2)</script><image href="{site.origin}/from-svg"/></svg>'
    )
    world.write({"summary": f"{tag}\n\n![a]({site.origin}/from-markdown)", "svg": svg}, world.root)
    job = world.run(
        f"{tag}\n$ cat {world.root}/summary | tee '{tag}.html'; cp {world.root}/svg a.svg",
        agent="scripted",
        checks=[f"echo '{tag}'; false"],
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    open_job(page, site, job)
    page.get_by_role("button", name="Comment on added line 1").first.click()
    page.keyboard.insert_text(f"'{tag}")
    press(page, "Save comment")
    for place in (
        ".asked",
        ".markdown",
        "#activity",
        ".check pre",
        ".tree",
        "#file-0 h3",
        ".thread p",
    ):
        expect(page.locator(place)).to_contain_text(tag)
    expect(page.locator(".images img")).to_have_js_property("naturalWidth", 40)
    expect(page.locator("#made")).to_have_count(0)
    assert_accessible(page)
    for url in (site.url, site.compare_url(job)):
        page.goto(url)
        expect(page.locator("main")).to_contain_text(tag)
        expect(page.locator("#made")).to_have_count(0)
    assert not [url for url in requested if "/from-" in url or "missing" in url]

    image = site.part(job, "image", index=1, side="new")
    assert image.headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert image.headers["content-disposition"] == "attachment"


def test_a_large_diff_loads_as_it_is_needed(world, site, page):
    job = world.run("seq 700 > a-long.txt; for n in $(seq 100 499); do seq $n 530 > f$n.txt; done")
    fetched = []
    page.on("request", lambda request: "/file?" in request.url and fetched.append(request.url))
    open_job(page, site, job)
    long_file = page.locator("#file-0 .text")
    expect(long_file).to_have_count(300)
    for count in (600, 700):
        long_file.last.evaluate("line => line.scrollIntoView({block: 'end'})")
        expect(long_file).to_have_count(count)

    page.get_by_role("link", name="f499.txt").click()
    expect(page.locator("#file-400 .text").first).to_be_in_viewport()
    page.get_by_label("Filter files").fill("f25")
    expect(page.locator(".file:visible")).to_have_count(10)
    assert len(fetched) < 20


def test_nothing_overflows_a_phone(world, site, page):
    name = "a-very-long-name-" * 6
    job = world.run(f"{EDIT}; echo {name * 3} | tee {name}.txt", checks=[f"true {name}"])
    page.set_viewport_size({"width": 360, "height": 740})
    compare = site.compare_url(job)
    for url, last in ((site.url, ".job-row"), (compare, ".text"), (site.job_url(job), ".text")):
        page.goto(url)
        expect(page.locator(last).first).to_be_attached()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    press(page, "Merge")
    expect(page.get_by_role("button", name="Confirm merge")).to_be_in_viewport()
    assert_accessible(page)
