"""Commits that enter a shared history: in the user's name, with real messages and no secret."""

from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import (
    merge_message,
    private_files,
    squash_message,
    with_trailers,
)
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from sandbox.git.authorship import Author
from sandbox.git.restack import Commit
from sandbox.git.secrets import without_secrets

_PLUMBING = ("Bring in the target", "Base of the job", "The merged part")


def lacks_identity(author: Author) -> SidebranchError | None:
    commands = " and ".join(f"`git config --global {key} …`" for key in author.missing)
    message = f"The commit needs your identity. Run {commands}."
    return SidebranchError("INVALID_CONFIG", message) if commands else None


def message_to_land(context: Context, job: JobRecord, given: str | None = None) -> str:
    trailers = [f"Sidebranch-Job: {job.id}", f"Sidebranch-Agent: {job.run.agent}"]
    message = (given or "").strip() or squash_message(job)
    return with_trailers(message, trailers if context.settings.commit_trailers else [])


def as_users_commits(job: JobRecord, author: Author, head: str, base: str) -> str:
    """Rewrite the commits above `base` in the user's name, except those that a remote has."""
    private = private_files(job)

    def reword(commit: Commit) -> str:
        if commit.message.strip() not in ("", *_PLUMBING, merge_message(job)):
            return without_secrets(commit.message, private)
        return f"{merge_message(job) if commit.parents[1:] else squash_message(job)}\n"

    return author.adopt(job.repository, head, [base, "--remotes"], reword)
