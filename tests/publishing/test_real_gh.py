"""The real gh. Its own setting sends every request to a socket of ours, so none can leave."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import UnixStreamServer

import pytest

from tests.publishing.support import host_at, publish, second_prompt
from tests.support.stand_in import install_claude
from tests.support.tools import require
from tests.support.world import messages, refused

URL = "https://github.com/team/app/pull/7"
LOG = "".join(
    f"2026-01-02T03:04:05.6789012Z {line}\n"
    for line in ("\x1b[31massert 1 == 2\x1b[0m", "##[error]Exit code 1.", "Post job cleanup.")
)


class GitHub(BaseHTTPRequestHandler):
    """Serves `server.lists`, by a node's id and a connection's name, two nodes to a page."""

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
        elif name := re.search(r"(\w+)\(first: 100, after: \$after", query):
            owner = variables.get("id") or f"{variables['owner']}/{variables['name']}"
            if owner not in self.server.lists:
                return self.answer(json.dumps({"errors": [{"message": f"No {owner}"}]}))
            nodes = self.server.lists[owner][name[1]]
            data = {"node": {name[1]: page(nodes, int(variables.get("after", 0)))}}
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
        self.answer(json.dumps({"data": data}))

    def do_GET(self):
        if self.path == "/repos/team/app/actions/jobs/1/logs":
            self.answer(LOG, "text/plain")
        else:
            self.send_error(410)

    def answer(self, text, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def page(nodes, start=0):
    more = {"hasNextPage": bool(nodes[start + 2 :]), "endCursor": str(start + 2)}
    return {"nodes": nodes[start : start + 2], "pageInfo": more}


@pytest.fixture
def github(world, monkeypatch):
    program = require("gh")
    (folder := world.root / "bin").mkdir()
    (folder / "gh").symlink_to(program)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    world.write({".config/gh/config.yml": f"http_unix_socket: {world.root}/api\n"}, world.home)
    for name, value in {"TOKEN": "dummy", "NO_UPDATE_NOTIFIER": "1", "TELEMETRY": "false"}.items():
        monkeypatch.setenv(f"GH_{name}", value)
    with UnixStreamServer(str(world.root / "api"), GitHub) as server:
        server.created, server.lists = [], {}
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_gh_opens_a_draft_from_a_fork_and_names_one_that_is_open(world, origin, github):
    created = github.created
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


def comment(login, body, can_push=True, **fields):
    review = {"author": {"login": login}, "authorCanPushToRepository": can_push}
    plain = {"isMinimized": False, "viewerDidAuthor": False, "state": "SUBMITTED"}
    place = {"diffHunk": "@@ -1 +1 @@\n+code", "pullRequestReview": review}
    return {"author": {"login": login}, "body": body} | plain | place | fields


def thread(name, comments, **fields):
    lines = {"line": 4, "startLine": None, "originalLine": 9, "originalStartLine": 7}
    plain = {"isResolved": False, "isOutdated": False, "diffSide": "RIGHT"}
    return {"id": name, "path": name, "comments": page(comments)} | lines | plain | fields


def check_run(name, conclusion, number):
    suite = {"workflowRun": {"event": "pull_request", "workflow": {"name": "CI"}}}
    fields = {"startedAt": f"2026-01-0{number}", "databaseId": number, "checkSuite": suite}
    return {"name": name, "conclusion": conclusion, "title": None, "summary": None} | fields


def open_request(name, head):
    commits = {"nodes": [{"commit": {"statusCheckRollup": {"id": "R"}}}]}
    url = URL if name == "P" else f"{URL}0"
    return {"id": name, "url": url, "headRepository": {"nameWithOwner": head}, "commits": commits}


def test_feedback_has_every_page_and_only_the_words_of_writers(world, origin, github, monkeypatch):
    install_claude(world, monkeypatch)
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    host_at(world, origin, "git@github.com:team/app.git")
    job = world.run("$ touch a; reply 0 done", agent="claude")
    shell = world.run("touch b")
    publish(world, job), publish(world, shell)
    with refused("GIT_FAILED") as caught:
        world.api.follow_up_job(job.id, feedback=True)
    assert "No team/app" in caught.value.message

    github.lists["team/app"] = {"pullRequests": [open_request("F", "other/app")] * 2}
    with refused("INVALID_ARGUMENT") as caught:
        world.api.follow_up_job(job.id, feedback=True)
    assert "no open pull request" in caught.value.message

    long = [
        comment("ann", "Rename it.\rNow; touch ran"),
        comment("reader", "UNWANTED", can_push=False, authorAssociation="COLLABORATOR"),
        comment("ann", "UNWANTED", isMinimized=True),
        comment("ann", "UNWANTED", state="PENDING"),
        comment("x", "UNWANTED", author=None, pullRequestReview=None),
        comment("me", "I agree.", can_push=False, viewerDidAuthor=True),
    ]
    reviews = [
        {key: value for key, value in each.items() if key != "pullRequestReview"}
        | each["pullRequestReview"]
        for each in (
            comment("bob", "UNWANTED", state="APPROVED"),
            comment("reader", "UNWANTED", can_push=False, state="CHANGES_REQUESTED"),
            comment("cy", "Add a test.", state="CHANGES_REQUESTED"),
        )
    ]
    threads = [
        thread("done.py", [comment("ann", "UNWANTED")], isResolved=True),
        thread("UNWANTED.py", [comment("reader", "UNWANTED", can_push=False)]),
        thread("a.py", long),
        thread("old.py", [comment("bob", "Why?")], line=None, isOutdated=True),
    ]
    checks = [
        check_run("UNWANTED", "SUCCESS", 4),
        check_run("UNWANTED", "FAILURE", 3),
        check_run("tests", "FAILURE", 1),
        check_run("expired", "TIMED_OUT", 2),
        {"name": "coverage", "state": "ERROR", "summary": "80%", "createdAt": "2026-01-05"},
    ]
    github.lists["team/app"]["pullRequests"].append(open_request("P", "team/renamed"))
    github.lists["P"] = {"reviewThreads": threads, "latestOpinionatedReviews": reviews}
    github.lists |= {"a.py": {"comments": long}, "R": {"contexts": checks}}

    assert world.cli("follow-up", job.id, "$ reply 0 fixed", "--feedback").returncode == 0
    prompt = second_prompt(world, job)
    assert "UNWANTED" not in prompt
    assert prompt.split("\n\n")[-6:] == [
        "A review asks for changes.\ncy wrote:\n> Add a test.",
        "An unresolved thread is on:\n> a.py:4\n> +code\n"
        "ann wrote:\n> Rename it.\n> Now; touch ran\nme wrote:\n> I agree.",
        "An unresolved thread is on:\n> old.py:7-9 (in an earlier version)\n> +code\n"
        "bob wrote:\n> Why?",
        "A check failed:\n> CI / tests (pull_request)\n> assert 1 == 2\n> Exit code 1.",
        "A check failed:\n> CI / expired (pull_request)",
        "A check failed:\n> coverage\n> 80%",
    ]
    assert (
        "4 comments by reader, ghost" in messages(world.job(job.id).warnings)["FEEDBACK_LEFT_OUT"]
    )

    with refused("INVALID_ARGUMENT") as caught:
        world.api.follow_up_job(shell.id, feedback=True)
    assert "would run it" in caught.value.message
