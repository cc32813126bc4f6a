"""Time the review page's first screen on a job that changed 200,000 lines in 2,000 files.

Each trial has a new server and a new browser profile. The clock runs from the click on the job
in the list until every file on screen shows its highlighted code. Needs `chromium` on PATH.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from orchestrator import Orchestrator

FILES, LINES, TRIALS = 2000, 50, 7  # each line is removed and added
SIDEBRANCH = Path(sys.executable).with_name("sidebranch")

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


def make_job(root: Path) -> None:
    (root / "config.toml").write_text('confinement = "off"\n', encoding="utf-8")
    (root / "gitconfig").write_text("[user]\nname = B\nemail = b@example.invalid\n", "utf-8")
    os.environ.update(
        SIDEBRANCH_HOME=str(root / "state"),
        SIDEBRANCH_CONFIG=str(root / "config.toml"),
        GIT_CONFIG_GLOBAL=str(root / "gitconfig"),
    )
    repository = root / "large"
    for number in range(FILES):
        path = repository / f"package_{number // 50:02}/module_{number:04}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = (f"def get_{number}_{n}(key): return lookup(key, {n})\n" for n in range(LINES))
        path.write_text("".join(lines), encoding="utf-8")
    for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", "-C", repository, *command], check=True)
    api = Orchestrator(repository)
    api.start_job("sed -i s/lookup/find/ */*.py", agent="shell", name="large")
    job = api.await_jobs(timeout_seconds=300).jobs[0]
    assert (job.files_changed, job.insertions + job.deletions) == (FILES, 2 * FILES * LINES), job


def trial(browser: Browser) -> dict[str, float]:
    with subprocess.Popen([SIDEBRANCH, "web", "--no-open"], stdout=subprocess.PIPE) as server:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        try:
            assert server.stdout
            page.goto(server.stdout.readline().decode().strip())
            page.get_by_role("link", name="large").click()
            page.wait_for_url("**/jobs/*", wait_until="commit")
            first_screen = page.evaluate(SCREEN_FILLED)
            page.locator("#verdict .good").first.wait_for()
            verdict = page.evaluate("performance.now()")
            jumped = page.evaluate(JUMP_TO_LAST)
            return {
                "first screen": first_screen,
                "ready to merge": verdict,
                "jump to the last file": page.evaluate(SCREEN_FILLED) - jumped,
            }
        finally:
            page.close()
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        make_job(Path(folder))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        trials = [trial(browser) for _ in range(TRIALS)]
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, {TRIALS} trials")
    for name in trials[0]:
        times = [each[name] for each in trials]
        print(f"{name:22} median {statistics.median(times):5.0f} ms, worst {max(times):5.0f} ms")


if __name__ == "__main__":
    main()
