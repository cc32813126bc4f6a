"""Make docs/review-page.png: the review page on a real job, done by a scripted agent.

Run it with the project's Python. It needs the dev extra, and `chromium` on PATH.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from orchestrator import Orchestrator

IMAGE = Path(__file__).resolve().parents[1] / "docs/review-page.png"

BEFORE = {
    "README.md": "# feeds\n\nFetches news feeds.\n",
    "feeds/client.py": '''\
from urllib.request import urlopen


def fetch(url: str, timeout: float = 5) -> bytes:
    """Return the feed at `url`."""
    with urlopen(url, timeout=timeout) as response:
        return response.read()
''',
}
AFTER = {
    "feeds/client.py": '''\
from urllib.request import urlopen

from feeds.retry import retrying


@retrying(attempts=3)
def fetch(url: str, timeout: float = 10) -> bytes:
    """Return the feed at `url`, trying again if the network fails."""
    with urlopen(url, timeout=timeout) as response:
        return response.read()
''',
    "feeds/retry.py": """\
import time


def retrying(attempts, pause=0.2):
    def decorate(function):
        def call(*args, **kwargs):
            for attempt in range(attempts - 1):
                try:
                    return function(*args, **kwargs)
                except OSError:
                    time.sleep(pause * 2**attempt)
            return function(*args, **kwargs)

        return call

    return decorate
""",
    "tests/test_retry.py": """\
from unittest.mock import Mock

from feeds.retry import retrying


def test_it_tries_again():
    assert retrying(3, pause=0)(Mock(side_effect=[OSError, "feed"]))() == "feed"
""",
}
PROMPT = "Feeds sometimes fail to load on a bad network. Retry with backoff, and add a test."
SUMMARY = """\
`fetch` now makes up to **three attempts**.

- The new `retrying` decorator doubles its pause after each failure.
- A test covers a failure followed by a success.
"""


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def run_job(root: Path) -> Path:
    repository = root / "feeds"
    write(repository, BEFORE)
    write(root / "after", AFTER)
    agent = f'["sh", "-c", "cp -R {root}/after/. . && cat {root}/summary", "{{prompt_file}}"]'
    settings = {
        "summary": SUMMARY,
        "config.toml": f'confinement = "off"\n[agents.scripted]\ncommand = {agent}\n',
        "gitconfig": "[user]\nname = Example\nemail = example@example.invalid\n",
    }
    write(root, settings)
    os.environ.update(
        SIDEBRANCH_HOME=str(root / "state"),
        SIDEBRANCH_CONFIG=str(root / "config.toml"),
        GIT_CONFIG_GLOBAL=str(root / "gitconfig"),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )
    for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(["git", "-C", repository, *command], check=True)
    api = Orchestrator(repository)
    api.start_job(PROMPT, agent="scripted", name="retry-fetch", checks=["python -m pytest -q"])
    api.await_jobs()
    return repository


def photograph(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 860}, device_scale_factor=1.5)
        page.goto(url)
        page.get_by_role("link", name="retry-fetch").click()
        page.get_by_text("Ready to merge").wait_for()
        page.get_by_role("button", name="Comment on added line 6").first.click()
        page.keyboard.insert_text("A 404 is an OSError too. Don't retry those.")
        page.get_by_role("button", name="Save comment").click()
        page.locator(".thread p").wait_for()
        page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
        page.mouse.move(0, 0)
        page.screenshot(path=IMAGE)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        repository = run_job(Path(folder))
        command = ["sidebranch", "web", "--no-open"]
        with subprocess.Popen(command, cwd=repository, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                photograph(server.stdout.readline().strip())
            finally:
                server.terminate()
    print(IMAGE)


if __name__ == "__main__":
    main()
