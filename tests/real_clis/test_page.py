"""The review page on a real CLI, so with its cost and its activity."""

from functools import partial

from playwright.sync_api import expect

from tests.support.real_clis import script
from tests.support.world import HOLD
from tests.web.support import EDIT, Site, assert_accessible, chromium, main_path, strict_tab


def test_the_main_path_shows_what_the_cli_did_and_cost(confined_world):
    world = confined_world
    prompt = script(f"RUN: {EDIT}", f"RUN: {HOLD}", "SAY: Spelled **five** out.")
    start = partial(world.start, prompt, agent="claude")
    follow_up = script("RUN: sed -i 's/^6$/six/' app.txt")
    with (
        Site.serving(world) as site,
        chromium() as browser,
        strict_tab(browser, site) as page,
    ):
        for step in main_path(world, site, page, start, follow_up):
            assert_accessible(page)
            if step == "running":
                expect(page.locator("#activity")).to_contain_text(EDIT)
        [job] = world.api.find_jobs().jobs
        cost = f"${job.cost_usd:.4f}" if job.cost_usd < 0.01 else f"${job.cost_usd:.2f}"
        expect(page.locator(".facts-table")).to_contain_text(cost)
        expect(page.locator(".facts-table")).to_contain_text(f"{job.usage.input_tokens:,} in")
        page.goto(site.url)
        page.get_by_label("Period").select_option("This week")
        expect(page.get_by_label("By agent")).to_have_text(f"claude {cost}")
        expect(page.get_by_label("By repository")).to_have_text(f"my repo {cost}")
