"""Reading a pull request's open review threads and failed checks, through `gh api`.

The pages are followed here, since `gh api --paginate` follows only the first cursor of an answer.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.publishing.pull_request import ForgeFailed, run_forge_command
from orchestrator.publishing.remote import Forge

Node = dict[str, Any]

_FAILED = ("ERROR", "FAILURE", "TIMED_OUT", "ACTION_REQUIRED", "STARTUP_FAILURE")
_MOST_LOGS = 5
_LOG_NOISE = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[0-9;]*[A-Za-z]", re.MULTILINE)


class _List(NamedTuple):
    """A connection in GitHub's GraphQL schema, with the fields that are wanted of its nodes."""

    owner: str
    name: str
    fields: str
    arguments: str = ""

    def page(self, after: str = "null") -> str:
        return (
            f"{self.name}(first: 100, after: {after} {self.arguments})"
            f" {{ nodes {{ {self.fields} }} pageInfo {{ hasNextPage endCursor }} }}"
        )


_WORDS = "author { login } body isMinimized state viewerDidAuthor"
_COMMENTS = _List(
    "PullRequestReviewThread",
    "comments",
    f"{_WORDS} diffHunk pullRequestReview {{ author {{ login }} authorCanPushToRepository }}",
)
_THREADS = _List(
    "PullRequest",
    "reviewThreads",
    "id isResolved isOutdated path diffSide line startLine originalLine originalStartLine "
    + _COMMENTS.page(),
)
_REVIEWS = _List("PullRequest", "latestOpinionatedReviews", f"{_WORDS} authorCanPushToRepository")
_CHECKS = _List(
    "StatusCheckRollup",
    "contexts",
    "... on StatusContext { name: context state summary: description createdAt }"
    " ... on CheckRun { name conclusion title summary startedAt databaseId"
    " checkSuite { workflowRun { event workflow { name } } } }",
)
_REQUESTS = _List(
    "Repository",
    "pullRequests",
    "id url headRepository { nameWithOwner }"
    " commits(last: 1) { nodes { commit { statusCheckRollup { id } } } }",
    "states: OPEN, headRefName: $branch",
)


class Remark(NamedTuple):
    author: str
    text: str
    may_write: bool


class Thread(NamedTuple):
    """Remarks on one place. `code` is the diff up to there. A review as a whole has neither."""

    place: str
    code: str
    remarks: list[Remark]


class FailedCheck(NamedTuple):
    name: str
    output: str


@dataclass(frozen=True)
class GitHub:
    forge: Forge
    checkout: Path

    def open_requests(self, branch: str) -> Iterator[Node]:
        """Yield the open requests for branches of this name, in the repository or in any fork."""
        owner, _, name = self.forge.path.partition("/")
        selection = f"repository(owner: $owner, name: $name) {{ {_REQUESTS.page('$after')} }}"
        variables = {"owner": owner, "name": name, "branch": branch}
        return self._pages(selection, _REQUESTS, None, **variables)

    def open_threads(self, request: Node) -> Iterator[Thread]:
        """Yield the reviews that still ask for changes, then the threads that are unresolved."""
        for review in self._nodes(request["id"], _REVIEWS):
            if review["state"] == "CHANGES_REQUESTED":
                yield Thread("", "", list(_remarks([review])))
        for thread in self._nodes(request["id"], _THREADS):
            if not thread["isResolved"]:
                comments, page = thread["comments"]["nodes"], thread["comments"]["pageInfo"]
                if page["hasNextPage"]:
                    comments += self._nodes(thread["id"], _COMMENTS, page["endCursor"])
                code = comments[0]["diffHunk"] if comments else ""
                yield Thread(_place(thread), code, list(_remarks(comments)))

    def failed_checks(self, request: Node) -> Iterator[FailedCheck]:
        """Yield the checks of the request's last commit whose latest run failed."""
        rollups = (each["commit"]["statusCheckRollup"] for each in request["commits"]["nodes"])
        runs = [run for each in rollups if each for run in self._nodes(each["id"], _CHECKS)]
        # A run that has not started is the latest, and a word sorts after every date.
        runs.sort(key=lambda run: run.get("startedAt") or run.get("createdAt") or "queued")
        latest = {_check_name(run): run for run in runs}
        failed = [
            (name, run)
            for name, run in latest.items()
            if run.get("conclusion", run.get("state")) in _FAILED
        ]
        for number, (name, run) in enumerate(failed):
            has_log = _workflow_run(run) and number < _MOST_LOGS
            log = self._log(run["databaseId"]) if has_log else ""
            parts = (run.get("title"), run["summary"], log)
            yield FailedCheck(name, "\n".join(filter(None, parts)))

    def _log(self, job_id: int) -> str:
        """Return an Actions job's log up to its last error, or nothing if it can't be had."""
        path = f"repos/{self.forge.path}/actions/jobs/{job_id:d}/logs"
        # A new gh prints colour codes only with this option, and an old one does not know it.
        for options in (["--allow-escape-sequences"], []):
            with suppress(ForgeFailed):
                log = _LOG_NOISE.sub("", self._api(path, *options))
                before, mark, after = log.rpartition("##[error]")
                return before + after.partition("\n")[0] if mark else log
        return ""

    def _nodes(self, node_id: str, wanted: _List, after: str | None = None) -> Iterator[Node]:
        selection = f"node(id: $id) {{ ... on {wanted.owner} {{ {wanted.page('$after')} }} }}"
        return self._pages(selection, wanted, after, id=node_id)

    def _pages(
        self, selection: str, wanted: _List, after: str | None, **variables: str
    ) -> Iterator[Node]:
        declared = (f"${name}: {'ID' if name == 'id' else 'String'}!" for name in variables)
        query = f"query({', '.join(declared)}, $after: String) {{ {selection} }}"
        while True:
            values = {"query": query, **variables, "after": after}
            fields = (f"--raw-field={name}={value}" for name, value in values.items() if value)
            [owner] = json.loads(self._api("graphql", *fields))["data"].values()
            page = owner[wanted.name]
            yield from filter(None, page["nodes"])
            if not page["pageInfo"]["hasNextPage"]:
                return
            after = page["pageInfo"]["endCursor"]

    def _api(self, *arguments: str) -> str:
        argv = ["gh", "api", "--hostname", self.forge.host, *arguments]
        result = run_forge_command(argv, self.checkout)
        if result.returncode:
            raise ForgeFailed.of(result)
        return result.stdout


def _remarks(comments: list[Node]) -> Iterator[Remark]:
    """Yield what was submitted and is not hidden.

    Write access is asked of GitHub. `authorAssociation` would not prove it, since a member or a
    collaborator may have been given only read access.
    """
    for comment in comments:
        review = comment.get("pullRequestReview", comment) or {}
        can_push = review.get("authorCanPushToRepository") and review["author"] == comment["author"]
        if comment["body"].strip() and comment["state"] != "PENDING" and not comment["isMinimized"]:
            author = (comment["author"] or {}).get("login", "ghost")
            yield Remark(author, comment["body"], bool(can_push or comment["viewerDidAuthor"]))


def _place(thread: Node) -> str:
    keys = ("startLine", "line") if thread["line"] else ("originalStartLine", "originalLine")
    lines = "-".join(str(each) for each in dict.fromkeys(map(thread.get, keys)) if each)
    is_past: bool = thread["isOutdated"] or thread["diffSide"] == "LEFT"
    return ":".join(filter(None, [thread["path"], lines])) + " (in an earlier version)" * is_past


def _workflow_run(run: Node) -> Node | None:
    suite: dict[str, Node | None] = run.get("checkSuite", {})
    return suite.get("workflowRun")


def _check_name(run: Node) -> str:
    if workflow := _workflow_run(run):
        return f"{workflow['workflow']['name']} / {run['name']} ({workflow['event']})"
    return str(run["name"])
