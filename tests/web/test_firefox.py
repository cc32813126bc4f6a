"""The main path in Debian's Firefox, in a long run."""

from functools import partial

import pytest

from tests.support.tools import IS_LONG
from tests.support.world import HOLD
from tests.web.support import EDIT, launched, main_path

__test__ = IS_LONG


@pytest.fixture(scope="module")
def browser():
    with launched("firefox-esr") as browser:
        yield browser


def test_the_main_path_in_firefox(world, site, page):
    prompt = f"$ {EDIT}\n$ {HOLD}\n$ echo 'Spelled **five** out.'"
    start = partial(world.start, prompt, agent="scripted")
    steps = main_path(world, site, page, start, "$ sed -i 's/^6$/six/' app.txt")
    assert list(steps)[-1] == "merging"
