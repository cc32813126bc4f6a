"""The real gh. Its own setting sends every request to a socket of ours, so none can leave."""

import json
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

import pytest

from tests.publishing.support import host_at, publish
from tests.support.tools import require

URL = "https://github.com/team/app/pull/7"


class GitHub(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        query, variables, created = (
            request["query"],
            request.get("variables", {}),
            self.server.created,
        )
        if "createPullRequest" in query:
            created.append(variables["input"])
            data = {"createPullRequest": {"pullRequest": {"id": "P", "url": URL}}}
        elif "pullRequests" in query:
            nodes = [
                {"id": "P", "url": URL, "state": "OPEN", "number": 7, "isCrossRepository": True}
                | {"baseRefName": "main", "headRepositoryOwner": {"login": "me"}}
                | {"headRefName": variables["headRefName"]}
                for _ in created
            ]
            data = {"repository": {"pullRequests": {"nodes": nodes}}}
        else:
            owner, name = variables["owner"], variables["name"]
            repository = {"id": f"{owner}/{name}", "name": name, "owner": {"login": owner}}
            data = {"repository": repository | {"defaultBranchRef": {"name": "main"}}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def created(world, monkeypatch):
    program = require("gh")
    (folder := world.root / "bin").mkdir()
    (folder / "gh").symlink_to(program)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    world.write({".config/gh/config.yml": f"http_unix_socket: {world.root}/api\n"}, world.home)
    for name, value in {"TOKEN": "dummy", "NO_UPDATE_NOTIFIER": "1", "TELEMETRY": "false"}.items():
        monkeypatch.setenv(f"GH_{name}", value)
    with UnixStreamServer(str(world.root / "api"), GitHub) as server:
        server.created = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server.created
        server.shutdown()


def test_gh_opens_a_draft_from_a_fork_and_names_one_that_is_open(world, origin, created):
    host_at(world, origin, "git@github.com:me/app.git")
    world.git("remote", "add", "upstream", "https://github.com/team/app")
    job = world.run("touch a; git add a; git commit -qm '-x Add a' -m Why")
    result = publish(world, job, draft=True, branch="fix")
    assert (result.warnings, result.job.pr_url) == ([], URL)
    [request] = created
    assert "Why" in request.pop("body")
    assert request == {
        "repositoryId": "team/app",
        "baseRefName": "main",
        "headRefName": "me:fix",
        "title": "-x Add a",
        "draft": True,
        "maintainerCanModify": True,
    }
    assert (publish(world, job, branch="again").job.pr_url, len(created)) == (URL, 1)
