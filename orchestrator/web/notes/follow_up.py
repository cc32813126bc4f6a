"""The follow-up that carries comments to the agent."""

import re
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.review.job_view import JobView
from orchestrator.web.diff.files import find_version, moved_line
from orchestrator.web.notes.comments import Comment
from sandbox.git.client import GitError


def _lines_in(view: JobView, tree: str | None, comment: Comment) -> tuple[str, bool]:
    """Return ":lines" for the comment in `tree`, and whether they are the lines that it quotes."""
    repository, lines = view.job.repository, dict.fromkeys([comment.first_line, comment.line])
    with suppress(GitError):  # a submodule, or a version that git has collected
        if tree and comment.blob and (version := find_version(repository, tree, comment.path)):
            moved = [moved_line(repository, comment.blob, version.blob, each) for each in lines]
            numbers = dict.fromkeys(str(each.number) for each in moved)
            return f":{'-'.join(numbers)}", all(each.is_kept for each in moved)
    return "", False


def _location(view: JobView, comment: Comment) -> str:
    """Say where the quoted lines are for the agent, whichever version was commented on."""
    lineage = view.job.lineage
    lines, is_there = _lines_in(view, view.on_disk, comment)
    if not is_there:
        first, was_there = _lines_in(view, lineage.overlay or lineage.base, comment)
        if was_there and comment.removed:
            lines = f"{first} (before your change)"
        elif lines:
            lines += " (near here; the quoted code has since been changed or removed)"
    who = f" ({comment.severity}, found by {comment.by})" if comment.by else ""
    return f"{comment.path}{lines}{who}"


def follow_up_prompt(view: JobView, message: str, comments: Sequence[Comment]) -> str:
    """Build the prompt: the message, then each comment with its file, line and code."""
    parts = ["Address these review comments on your changes."] if comments else []
    for comment in sorted(comments, key=lambda each: (each.path, each.line)):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", comment.quote))])
        parts.append(
            f"{_location(view, comment)}\n{fence}\n{comment.quote}\n{fence}\n{comment.text}"
        )
    review = "\n\n".join(parts)
    if view.job.run.agent == "shell" and review:
        # The prompt will be run. Quoted code must not be, even after an unfinished command.
        remarks = "\n".join(f"# {line}" for line in review.split("\n"))
        return f"{remarks}\n{message}"
    return "\n\n".join(filter(None, (message, review)))
