"""Make the pictures of the review page in docs/, on real jobs that are done by a scripted agent.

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

DOCS = Path(__file__).resolve().parents[1] / "docs"

TEST = "from feeds.limits import MAX_ITEMS\n\n\ndef test_limit():\n    assert MAX_ITEMS == {}\n"
BEFORE = {
    ".gitignore": "__pycache__\n",
    "feeds/limits.py": "MAX_ITEMS = 50\n",
    "tests/test_limits.py": TEST.format(50),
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
# Each task's name, prompt, files and summary.
PLAN = [
    ("retry-fetch", PROMPT, AFTER, SUMMARY),
    ("retry-docs", "Describe the retries", {"docs/retries.md": "Three attempts.\n"}, "Done."),
    ("atom", "Read Atom feeds too", {"feeds/atom.py": "NAMESPACE = 'Atom'\n"}, "Done."),
    (
        "longer-feeds",
        "Show more items of each feed",
        {"feeds/limits.py": "MAX_ITEMS = 200\n", "tests/test_limits.py": TEST.format(200)},
        "The limit is now 200.",
    ),
    ("cache", "Cache the feeds", {}, "QUESTION: Should the cache be on disk, or in memory?"),
]


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def run_plan(root: Path) -> Path:
    repository = root / "feeds"
    write(repository, BEFORE)
    for job, _, files, summary in PLAN:
        write(root / "sidebranch" / job / "files", files)
        write(root / "sidebranch" / job, {"summary": summary})
    agent = f'["sh", "{root}/agent", "{{prompt_file}}"]'
    settings = {
        "agent": f'branch=$(git branch --show-current); work="{root}/${{branch%-*}}"\n'
        '[ ! -d "$work/files" ] || cp -R "$work/files/." .\ncat "$work/summary"\n',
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
    tasks = [{"name": name, "prompt": prompt} for name, prompt, *_ in PLAN]
    after = {"retry-docs": ["retry-fetch"]}
    plan = [{**task, "after": after.get(task["name"])} for task in tasks]
    api.start_jobs(plan, agent="scripted", checks=["python -m pytest -q"], wait_seconds=600)
    return repository


def photograph(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 860}, device_scale_factor=1.5)
        page.goto(url)
        page.locator("#merge-ready", has_text="3 ready").wait_for()
        page.get_by_text("Looking…").first.wait_for(state="detached")
        page.screenshot(
            path=DOCS / "review-list.png", clip={"x": 0, "y": 0, "width": 1200, "height": 680}
        )
        page.get_by_role("link", name="retry-fetch").click()
        page.get_by_text("Ready to merge").wait_for()
        page.get_by_role("button", name="Comment on added line 6").first.click()
        page.keyboard.insert_text("A 404 is an OSError too. Don't retry those.")
        page.get_by_role("button", name="Save comment").click()
        page.locator(".thread p").wait_for()
        page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
        page.mouse.move(0, 0)
        page.screenshot(path=DOCS / "review-page.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        repository = run_plan(Path(folder))
        command = ["sidebranch", "web", "--no-open"]
        with subprocess.Popen(command, cwd=repository, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                photograph(server.stdout.readline().strip())
            finally:
                server.terminate()
    print(*DOCS.glob("review-*.png"), sep="\n")


if __name__ == "__main__":
    main()
