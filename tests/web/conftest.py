"""A real `sidebranch web`, and Chromium to look at it."""

import pytest

from tests.support.tools import require
from tests.web.support import AGENT_CONFIG, Site


@pytest.fixture
def site(world):
    world.configure(AGENT_CONFIG)
    with Site.serving(world) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, site):
    """A tab that fails the test on any console error, pop-up, or request to another origin."""
    faults = []
    context = browser.new_context(viewport={"width": 1280, "height": 900})

    def refuse(route):
        faults.append(f"requested {route.request.url}")
        route.abort()

    context.route(lambda url: not url.startswith(f"{site.origin}/"), refuse)
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(f"opened {dialog.type}"), dialog.dismiss()))
    yield page
    seen = list(faults)
    context.close()
    assert seen == []
