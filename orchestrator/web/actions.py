"""What the page asks for with POST. Looking at a job is among them: it takes in hand edits."""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import squash_message
from orchestrator.jobs.models import Job, Strategy
from orchestrator.jobs.records import JobRecord
from orchestrator.review.forecast import changes_of
from orchestrator.web.comments import (
    LONGEST_COMMENT,
    editing_comments,
    follow_up_prompt,
    new_comment,
)
from orchestrator.web.files import Side
from orchestrator.web.job_page import commits_to_show
from orchestrator.web.page_call import Arguments, Call, Commit, Count, OneFile, View
from sandbox.git.changes import Change

_COMPARED_FILES = 500

Answer = dict[str, Any]
CommentText = Annotated[str, Field(pattern=r"\S", max_length=LONGEST_COMMENT)]


def look(call: Call) -> Answer:
    """The job's change as it is now, and what would stand in the way of merging it."""
    review = call.service.review_job(call.job_id)
    job = call.job()
    names = {
        each.job_id: call.context.store.get(each.job_id).name for each in review.conflicts_with
    }
    base, head = commits_to_show(call.context, job, review.job.base_commit, review.job.head_commit)
    can_merge = job.review in ("pending", "published")
    return {
        "base": base,
        "head": head,
        "trees": job.repository.trees(base, head),
        "settled": review.job.review is not None,
        "strategies": review.strategies,
        "message": squash_message(job) if can_merge else "",
        "html": View("verdict.html", {"review": review, "names": names, "can_merge": can_merge}),
    }


class Merge(Arguments):
    expected_head: Commit
    strategy: Strategy = "squash"
    into: str | None = None
    message: str | None = None
    skip_checks: bool = False
    allow_incomplete: bool = False
    keep: bool = False
    discard_other_attempts: bool = False


def merge(call: Call) -> Answer:
    merged = call.service.merge_job(call.job_id, **call.arguments(Merge).model_dump())
    return merged.model_dump(mode="json", exclude={"job"})


def discard(call: Call) -> Answer:
    return call.service.discard_job(call.job_id).model_dump(mode="json", exclude={"job"})


def kill(call: Call) -> Answer:
    return {"status": call.service.kill_job(call.job_id).job.status}


class Undo(Arguments):
    operation_id: str


def undo(call: Call) -> Answer:
    undone = call.service.undo_operation(call.arguments(Undo).operation_id)
    return {"operation_id": undone.operation_id}


class FollowUp(Arguments):
    """`comment_ids` are those on screen: one that another tab has just added is kept for later."""

    message: str = ""
    update: bool = False
    comment_ids: list[str] = Field(default_factory=list)


def follow_up(call: Call) -> Answer:
    wanted = call.arguments(FollowUp)
    job = call.job()
    for_shell = job.run.agent == "shell"
    message = wanted.message.strip()
    if wanted.update and not message:
        message = "true" if for_shell else "Resolve any conflicts with the target branch."
    if for_shell and not message:
        text = "A shell job runs the message as its next command, and can't act on comments."
        raise SidebranchError("INVALID_ARGUMENT", f"{text} Write a command.")
    ids = set(wanted.comment_ids)
    with editing_comments(call.context.home, job.id) as comments:
        sent = [each for each in comments if each.id in ids]
        if not message and not sent:
            raise SidebranchError("INVALID_ARGUMENT", "Write a message, or comment on a line.")
        prompt = follow_up_prompt(message, sent, for_shell=for_shell)
        call.service.follow_up_job(job.id, prompt, update=wanted.update)
        comments[:] = [each for each in comments if each.id not in ids]
    return {"sent": len(sent)}


class NewComment(OneFile):
    side: Side
    first_line: Annotated[Count, Field(ge=1)]
    line: Count
    text: CommentText


def add_comment(call: Call) -> Answer:
    wanted = call.arguments(NewComment)
    diff = call.file(wanted)
    comment = new_comment(diff, wanted.side, wanted.first_line, wanted.line, wanted.text)
    with editing_comments(call.context.home, call.job_id) as comments:
        comments.append(comment)
    return {"id": comment.id}


class ChangedComment(Arguments):
    """Without `text`, the comment is deleted."""

    id: str
    text: CommentText | None = None


def change_comment(call: Call) -> Answer:
    wanted = call.arguments(ChangedComment)
    with editing_comments(call.context.home, call.job().id) as comments:
        comment = next((each for each in comments if each.id == wanted.id), None)
        if comment is None:
            raise SidebranchError("INVALID_ARGUMENT", "That comment was already sent or deleted.")
        if wanted.text is None:
            comments.remove(comment)
        else:
            comment.text = wanted.text
    return {"id": wanted.id}


class Compare(Arguments):
    job_ids: list[str]


class Column(NamedTuple):
    job: JobRecord
    base: str
    head: str
    changes: tuple[Change, ...]


def _column(call: Call, seen: Job) -> Column:
    job = call.context.store.get(seen.id)
    base, head = commits_to_show(call.context, job, seen.base_commit, seen.head_commit)
    return Column(job, base, head, changes_of(job.repository, base, head))


def compare(call: Call) -> Answer:
    jobs = call.service.compare_jobs(call.arguments(Compare).job_ids).jobs
    columns = [_column(call, job) for job in jobs]
    by_path: dict[str, dict[str, tuple[int, Change]]] = {}
    for column in columns:
        for index, change in enumerate(column.changes):
            by_path.setdefault(change.path, {})[column.job.id] = index, change
    files = [
        (path, by_path[path], _is_same_in_all(by_path[path], len(jobs)))
        for path in sorted(by_path)[:_COMPARED_FILES]
    ]
    values = {"columns": columns, "files": files, "more_files": len(by_path) - len(files)}
    return {
        "running": any(job.review is None for job in jobs),
        "html": View("comparison.html", values),
    }


def _is_same_in_all(changes: dict[str, tuple[int, Change]], jobs: int) -> bool:
    results = {(change.mode, change.blob) for _, change in changes.values()}
    return len(changes) == jobs > 1 and len(results) == 1
