"""Starting the page, calling its routes, and auditing what it shows."""

import http.client
import json
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from tests.support.tools import require
from tests.support.world import SIDEBRANCH

# An agent that runs the lines of its prompt which begin with "$ ", and whose output is Markdown.
AGENT_CONFIG = """
[agents.scripted]
command = ["sh", "-c", 'sed -n "s/^[$] //p" "$0" | sh', "{prompt_file}"]
"""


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
    def serving(cls, world):
        command = [SIDEBRANCH, "web", "--no-open"]
        with subprocess.Popen(command, cwd=world.repo, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield cls(server.stdout.readline().strip())
            finally:
                server.send_signal(signal.SIGINT)

    def job_url(self, job):
        return f"{self.origin}/{self.token}/jobs/{job.id}"

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path, **query):
        return self.request("GET", f"/{self.token}{path}?{urlencode(query)}")

    def post(self, path, **body):
        return json.loads(self.request("POST", f"/{self.token}{path}", json.dumps(body)).body)

    def part(self, job, name, **query):
        """A part of the job's diff."""
        commits = {"base": job.base_commit, "head": job.head_commit}
        return self.get(f"/jobs/{job.id}/{name}", **commits | query)

    def comment(self, job, line, text, **more):
        place = {"base": job.base_commit, "head": job.head_commit, "index": 0, "side": "new"}
        body = {**place, "first_line": line, "line": line, "text": text, **more}
        return self.post(f"/jobs/{job.id}/add-comment", **body)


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
