"""The follow-up that carries comments to the agent."""

import re
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.review.job_view import JobView
from orchestrator.web.diff.files import find_version, moved_line
from orchestrator.web.notes.comments import Comment
from sandbox.git.client import GitError


def _location(view: JobView, comment: Comment) -> str:
    """Return "path:lines" as numbered in the worktree, which has the uncommitted work too."""
    repository, lineage = view.job.repository, view.job.lineage
    tree = (lineage.overlay or lineage.base) if comment.removed else view.on_disk
    lines = [comment.first_line, comment.line]
    with suppress(GitError):  # a submodule, or a version that git has collected
        if tree and comment.blob and (version := find_version(repository, tree, comment.path)):
            lines = [moved_line(repository, comment.blob, version.blob, each) for each in lines]
    when = " (before your change)" if comment.removed else ""
    who = f" ({comment.severity}, found by {comment.by})" if comment.by else ""
    return f"{comment.path}:{'-'.join(map(str, dict.fromkeys(lines)))}{when}{who}"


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
