"""The review page on a job that changed 200,000 lines in 2,000 files.

Each round has a new server and a new browser profile. The clock runs from the click on the job
in the list until every file on screen shows its highlighted code.
"""

import os
import statistics
import subprocess

from playwright.sync_api import sync_playwright

from benchmarks.setting import await_quiet, report
from tests.support.tools import require
from tests.support.world import SIDEBRANCH

CHROMIUM = require("chromium")  # looked for while PATH is whole
FILES, LINES = 2000, 50  # each line is removed and added

# Resolves to the milliseconds since navigation began, after the frame that drew the code.
SCREEN_FILLED = """() => new Promise((resolve) => {
  const isOnScreen = (file) => {
    const { top, bottom } = file.getBoundingClientRect();
    return bottom > 100 && top < innerHeight;
  };
  (function check() {
    const files = [...document.querySelectorAll(".file")].filter(isOnScreen);
    if (files.length && files.every((file) => file.querySelector(".text .keyword"))) {
      setTimeout(() => resolve(performance.now()));
    } else requestAnimationFrame(check);
  })();
})"""
JUMP_TO_LAST = """() => {
  [...document.querySelectorAll(".tree a")].at(-1).click();
  return performance.now();
}"""


def _make_job(world):
    def text(number):
        lines = (f"def get_{number}_{n}(key): return lookup(key, {n})\n" for n in range(LINES))
        return "".join(lines)

    world.make_repo()
    world.commit({f"package_{n // 50:02}/module_{n:04}.py": text(n) for n in range(FILES)})
    job = world.run("sed -i s/lookup/find/ */*.py", name="large")
    assert (job.files_changed, job.insertions + job.deletions) == (FILES, 2 * FILES * LINES), job


def _time_page(browser):
    with subprocess.Popen([SIDEBRANCH, "web", "--no-open"], stdout=subprocess.PIPE) as server:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        try:
            page.goto(server.stdout.readline().decode().strip())
            page.get_by_role("link", name="large").click()
            page.wait_for_url("**/jobs/*", wait_until="commit")
            first_screen = page.evaluate(SCREEN_FILLED)
            page.locator("#verdict .good").first.wait_for()
            verdict = page.evaluate("performance.now()")
            jumped = page.evaluate(JUMP_TO_LAST)
            return first_screen, verdict, page.evaluate(SCREEN_FILLED) - jumped
        finally:
            page.close()
            server.terminate()


def review_page(world, rounds):
    _make_job(world)
    await_quiet(world)
    with sync_playwright() as playwright:
        env = {"HOME": str(world.home), "PATH": os.defpath}
        browser = playwright.chromium.launch(executable_path=CHROMIUM, env=env)
        samples = [_time_page(browser) for _ in range(rounds)]
    titles = {"first screen": 1000, "verdict on merging": None, "jump to the last file": None}
    for (title, target), times in zip(titles.items(), zip(*samples, strict=True), strict=True):
        report(f"review page, 2,000 files: {title}", statistics.median(times), "ms", target)
