"""A reviewer's findings, as comments on their lines: to send on, or to dismiss."""

import hashlib
from contextlib import suppress
from functools import lru_cache

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home
from orchestrator.jobs.models import Finding
from orchestrator.review.job_view import JobView, Trees
from orchestrator.web.diff.files import find_version, moved_line
from orchestrator.web.notes.comments import Comment, editing_comments, quote, read_comments
from orchestrator.web.page_call import ActionResult, Arguments, PageRequest
from orchestrator.web.text import visible
from sandbox.git.client import GitError
from sandbox.git.repository import Repository


def findings_of(home: Home, view: JobView) -> list[Comment]:
    """Return the reviewer's findings on the job's present content, each with its fate."""
    job, verdict = view.job, view.job.verdict
    if not (verdict and verdict.findings and view.is_undecided and view.change and view.on_disk):
        return []
    handled = {each.id: each for each in read_comments(home, job.id)}
    placed = (
        _as_comment(job.repository, view.change, view.on_disk, verdict.agent, given)
        for given in map(Finding.model_dump_json, verdict.findings)
    )
    return list({each.id: handled.get(each.id, each) for each in placed}.values())


@lru_cache(maxsize=500)
def _as_comment(
    repository: Repository, change: Trees, on_disk: str, agent: str, given: str
) -> Comment:
    """Turn a finding's JSON into a comment on the worktree's file, or the base's if deleted."""
    finding = Finding.model_validate_json(given)
    path, line = finding.path, finding.line
    comment = Comment(
        id=hashlib.sha256(repr((change, agent, given)).encode()).hexdigest()[:12],
        path=visible(path),
        blob="",
        removed=False,
        first_line=line,
        line=line,
        quote="",
        text=finding.text,
        by=agent,
        severity=finding.severity,
    )
    with suppress(GitError, SidebranchError):  # a submodule, or a file too large to quote
        present = find_version(repository, on_disk, path)
        if version := present or find_version(repository, change.base, path):
            comment.blob, comment.removed = version.blob, present is None
            comment.quote = quote(version, line, line)
        if present and (own := find_version(repository, change.head, path)):
            comment.other_blobs = {own.blob: moved_line(repository, present.blob, own.blob, line)}
    return comment


class Dismissal(Arguments):
    id: str


def dismiss(call: PageRequest) -> ActionResult:
    """Dismiss a finding. Deleting it from the comments brings it back."""
    wanted, home = call.arguments(Dismissal), call.context.home
    view = JobView.of_record(call.context, call.job())
    with editing_comments(home, view.job.id) as comments:
        finding = next((each for each in findings_of(home, view) if each.id == wanted.id), None)
        if finding is None or finding.fate == "sent":
            message = "That finding was already sent on, or the job has changed since its review."
            raise SidebranchError("INVALID_ARGUMENT", message)
        if finding.fate is None:
            comments.append(finding.model_copy(update={"fate": "dismissed"}))
    return {"id": wanted.id}
