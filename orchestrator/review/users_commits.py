"""Commits that enter a shared history: in the user's name, with real messages and no secret."""

from collections.abc import Mapping

from orchestrator.errors import SidebranchError
from orchestrator.jobs.commit_message import (
    FIX_MESSAGE,
    FORMAT_MESSAGE,
    merge_message,
    private_files,
    squash_message,
    subject_of,
    with_trailers,
)
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import JobRecord
from sandbox.git.authorship import Author
from sandbox.git.restack import Commit, read_commits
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


def our_messages(job: JobRecord) -> list[str]:
    """Return the messages of the commits that we made for the job, which met no hook."""
    given = (each for run in job.runs for each in (run.proposed_message, run.subject))
    ours = {"", *_PLUMBING, merge_message(job), FIX_MESSAGE, FORMAT_MESSAGE, subject_of(job.prompt)}
    ours.update(each.strip() for each in given if each)
    commits = read_commits(job.repository, job.lineage.head, f"^{job.lineage.base}")
    return sorted(
        {_message_of(job, each).strip() for each in commits if each.message.strip() in ours}
    )


def as_users_commits(
    job: JobRecord, author: Author, head: str, base: str, hooked: Mapping[str, str]
) -> str:
    """Rewrite the commits above `base` in the user's name, except those that a remote has.

    `hooked` has what the hooks made of `our_messages`.
    """
    private = private_files(job)

    def reword(commit: Commit) -> str:
        message = _message_of(job, commit)
        if new := hooked.get(message.strip()):
            message = f"{new}\n"
        return without_secrets(message, private)

    return author.adopt(job.repository, head, [base, "--remotes"], reword)


def _message_of(job: JobRecord, commit: Commit) -> str:
    if commit.message.strip() not in ("", *_PLUMBING, merge_message(job)):
        return commit.message
    return f"{merge_message(job) if commit.parents[1:] else squash_message(job)}\n"
