"""Starting the page, calling its routes, and auditing what it shows."""

import html
import http.client
import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.forks import sidebranch_command
from tests.support.tools import require
from tests.support.world import wait_until

# An agent that runs the lines of its prompt which begin with "$ ", and whose output is Markdown.
AGENT_CONFIG = """
[agents.scripted]
command = ["sh", "-c", 'sed -n "s/^[$] //p" "$0" | sh', "{prompt_file}"]
"""


EDIT = "sed -i 's/^5$/five/' app.txt"


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", str(markup)))


def words_of(markup):
    return " ".join(text_of(markup).split())


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()


class Site:
    def __init__(self, url):
        self.url = url
        parts = urlsplit(url)
        self.port = parts.port
        self.origin = f"http://{parts.netloc}"
        self.token = parts.query.removeprefix("token=")

    @classmethod
    @contextmanager
    def serving(cls, world, port=0, program=()):
        command = [*(program or sidebranch_command()), "web", "--no-open", "--port", str(port)]
        with subprocess.Popen(command, cwd=world.repo, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield cls(server.stdout.readline().strip())
            finally:
                server.send_signal(signal.SIGINT)

    def job_url(self, job):
        return f"{self.origin}/{self.token}/jobs/{job.id}"

    def compare_url(self, *jobs):
        return f"{self.origin}/{self.token}/compare?jobs={','.join(job.id for job in jobs)}"

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path, **query):
        return self.request("GET", f"/{self.token}{path}?{urlencode(query)}")

    def post(self, path, **body):
        return json.loads(self.request("POST", f"/{self.token}{path}", json.dumps(body)).body)

    def screen(self, path, **query):
        """As the page's loop gets it, once every job on it has been read."""

        def complete():
            reply = self.request("POST", f"/{self.token}{path}?{urlencode(query)}", look="now")
            assert reply.status == 200, reply.text
            return "data-incomplete" not in reply.text and reply.text

        return wait_until(complete, "a complete screen")

    def rows(self, **query):
        """The words of each row of the list, by the job's name."""
        rows = re.findall(r'<li id="job-.*?</li>', self.screen("/", **query), re.S)
        return {re.search('class="name".*?>(.*?)<', row)[1]: words_of(row) for row in rows}

    def view(self, job):
        """What the job's screen tells its scripts."""
        heading = re.search(r'<div id="heading".*?>\n', self.screen(f"/jobs/{job.id}"), re.S)[0]
        return {name: value for name, _, value in re.findall(r"data-(\w+)=(.)(.*?)\2", heading)}

    def version(self, job):
        return "{stage}-{content}".format_map(self.view(job))

    def act(self, job, action, version=None, **body):
        """The words of the answer."""
        path = f"/jobs/{job.id}/{action}"
        return words_of(self.post(path, version=version or self.version(job), **body)["html"])

    def part(self, job, name, **query):
        """A part of the job's diff."""
        commits = {"base": job.base_commit, "head": job.head_commit}
        return self.get(f"/jobs/{job.id}/{name}", **commits | query)

    def comment(self, job, line, text, **more):
        place = {"base": job.base_commit, "head": job.head_commit, "index": 0, "side": "new"}
        body = {**place, "first_line": line, "line": line, "text": text, **more}
        return self.post(f"/jobs/{job.id}/add-comment", **body)


@contextmanager
def chromium():
    program = require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def strict_tab(browser, site):
    """It fails the test on any console error, pop-up, or request to another origin."""
    faults = []
    context = browser.new_context(viewport={"width": 1280, "height": 900})

    def refuse(route):
        faults.append(f"requested {route.request.url}")
        route.abort()

    def note(message):
        is_cut_off = re.search("ERR_(INTERNET_DISCONNECTED|CONNECTION)|status of 401", message.text)
        if message.type == "error" and not is_cut_off:
            faults.append(message.text)

    context.route(lambda url: not url.startswith(f"{site.origin}/"), refuse)
    context.on("console", note)
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on("dialog", lambda dialog: (faults.append(f"opened {dialog.type}"), dialog.dismiss()))
    try:
        yield context.new_page()
        assert faults == []
    finally:
        print(*faults, sep="\n")
        context.close()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def focused(page):
    """The control or part that has the keyboard's focus. The page as a whole does not count."""
    return page.locator("main :focus:visible")


def added_lines(page):
    return page.locator(".text.ins")


def open_job(page, site, job):
    page.goto(site.job_url(job))
    page.locator("#heading[data-read=yes]").wait_for()


def main_path(world, site, page, start_job, follow_up):
    """Watch a job, comment, follow up, merge and undo. It yields the name of each step on the way.

    The job is to write "five" and hold, and the follow-up to write "six".
    """
    start = world.git("rev-parse", "main")
    page.goto(site.url)
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    job = start_job(name="spell", checks=["grep five app.txt"])
    page.locator("#group-running").get_by_role("link", name="spell").click()
    expect(page.locator("#activity")).to_contain_text("holding")
    expect(added_lines(page)).to_have_text(["five"])
    yield "running"
    world.release(world.job(job.id))
    expect(page.locator(".markdown strong")).to_have_text("five")
    expect(page.get_by_text("Ready to merge")).to_be_visible()
    expect(page.locator(".check")).to_contain_text("passed")

    press(page, "Comment on added line 5")
    page.locator(".thread textarea").fill("Six too.")
    yield "commenting"
    press(page, "Save comment")
    expect(page.locator(".thread p")).to_have_text("Six too.")
    page.reload()
    expect(page.locator(".thread p")).to_have_text("Six too.")

    press(page, "Follow up 1 comment")
    page.get_by_label("Message to").fill(follow_up)
    yield "following up"
    press(page, "Send")
    expect(added_lines(page)).to_have_text(["five", "six"])
    expect(page.locator(".comment")).to_have_count(0)
    sent = site.get(f"/jobs/{job.id}/text", part="prompt", run=1).text
    assert sent.endswith("app.txt:5\n```\nfive\n```\nSix too.")
    expect(page.get_by_text("Ready to merge")).to_be_visible()
    page.get_by_label("Changes to show").select_option("Since the last follow-up")
    expect(added_lines(page)).to_have_text(["six"])
    page.get_by_label("Changes to show").select_option("All changes")

    press(page, "Merge")
    page.get_by_label("Commit message").fill("Spell out two numbers")
    yield "merging"
    press(page, "Confirm merge")
    expect(page.locator("#outcome")).to_contain_text("Merged into main")
    assert world.git("log", "--format=%s", f"{start}..main") == "Spell out two numbers"
    assert "4\nfive\nsix\n7" in world.read("app.txt")
    page.reload()
    expect(added_lines(page)).to_have_text(["five", "six"])

    press(page, "Undo merge")
    expect(page.locator("#undoable")).to_contain_text("spell into main")
    press(page, "Confirm undo")
    expect(page.get_by_text("Ready to merge")).to_be_visible()
    assert "five" not in world.read("app.txt")
    assert world.job(job.id).review == "pending"


def assert_accessible(page):
    """No serious or critical finding of axe, in light and in dark."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(Path(require("axe-core")).read_text(encoding="utf-8"))
    for scheme, options in (("dark", {"runOnly": ["color-contrast"]}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        options |= {"preload": False, "resultTypes": ["violations"]}
        findings = [
            (scheme, finding["id"], node["html"][:200], node["failureSummary"])
            for finding in page.evaluate("options => axe.run(options)", options)["violations"]
            for node in finding["nodes"][:3]
            if finding["impact"] in ("serious", "critical")
        ]
        assert findings == []
