"""A reviewer's findings, as comments on their lines: to send on, or to dismiss."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from orchestrator.errors import SidebranchError
from orchestrator.jobs.home import Home
from orchestrator.jobs.models import Finding, Verdict
from orchestrator.review.job_view import JobView
from orchestrator.web.diff.files import find_version, moved_line
from orchestrator.web.notes.comments import Comment, editing_comments, quote, read_comments
from orchestrator.web.page_call import ActionResult, ById, PageRequest
from orchestrator.web.text import visible
from sandbox.git.client import GitError
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Lineage, with_overlay


class Opinion(NamedTuple):
    """A reviewer's verdict. It `is_older` if the job has changed since."""

    verdict: Verdict
    is_older: bool
    findings: list[Comment]


def opinion_of(home: Home, view: JobView) -> Opinion | None:
    """Return the verdict on the job as it is or as it landed, or else the latest one."""
    job = view.job
    given = (run for run in job.paid_runs[len(job.runs) :] if run.verdict)
    latest = max(given, key=lambda run: run.finished_at or job.created_at, default=None)
    if not (verdict := job.verdict or (latest and latest.verdict)):
        return None
    reviewed = replace(job.lineage, head=verdict.head_commit)
    handled = {each.id: each for each in read_comments(home, job.id)}
    placed = (
        _as_comment(job.repository, reviewed, verdict.agent, each.model_dump_json())
        for each in verdict.findings
    )
    findings = {each.id: handled.get(each.id, each) for each in placed}
    head = view.landing.job_head if view.landing else job.lineage.head
    return Opinion(verdict, verdict.head_commit != head, list(findings.values()))


def findings_of(home: Home, view: JobView) -> list[Comment]:
    """Return the findings that a follow-up can pass on, each with its fate."""
    opinion = opinion_of(home, view) if view.is_undecided else None
    return opinion.findings if opinion and not opinion.is_older else []


@lru_cache(maxsize=500)
def _as_comment(repository: Repository, reviewed: Lineage, agent: str, given: str) -> Comment:
    """Turn a finding's JSON into a comment on the file that was read, or the base's if deleted."""
    finding = Finding.model_validate_json(given)
    path, line = finding.path, finding.line
    comment = Comment(
        id=hashlib.sha256(repr((reviewed.head, agent, given)).encode()).hexdigest()[:12],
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
        present = find_version(repository, with_overlay(repository, reviewed), path)
        if version := present or find_version(repository, reviewed.base, path):
            comment.blob, comment.removed = version.blob, present is None
            comment.quote = quote(version, line, line)
        # The diff lacks the user's uncommitted lines, which the reviewer saw.
        if present and (own := find_version(repository, reviewed.head, path)):
            moved = moved_line(repository, present.blob, own.blob, line)
            comment.other_blobs = {own.blob: moved.number} if moved.is_kept else {}
    return comment


def dismiss(call: PageRequest) -> ActionResult:
    """Dismiss a finding. Deleting it from the comments brings it back."""
    wanted, home = call.arguments(ById), call.context.home
    view = call.recorded(call.job_id)
    with editing_comments(home, view.job.id) as comments:
        finding = next((each for each in findings_of(home, view) if each.id == wanted.id), None)
        if finding is None or finding.fate == "sent":
            message = "That finding was already sent on, or the job has changed since its review."
            raise SidebranchError("INVALID_ARGUMENT", message)
        if finding.fate is None:
            comments.append(finding.model_copy(update={"fate": "dismissed"}))
    return {"id": wanted.id}
