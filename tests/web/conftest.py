"""A real `sidebranch web`, and Chromium to look at it."""

import pytest

from tests.web.support import AGENT_CONFIG, Site, launched, strict_tab


@pytest.fixture
def site(world):
    world.configure(AGENT_CONFIG)
    with Site.serving(world) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    with launched("chromium") as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    with strict_tab(browser, site) as page:
        yield page
