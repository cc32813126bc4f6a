"""The messages of a job's commits, and the one that a squash makes of them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from orchestrator.jobs.home import JobFiles
from orchestrator.jobs.records import JobRecord
from sandbox.git.repository import Repository
from sandbox.git.secrets import PrivateFiles, without_secrets
from sandbox.overlay.lineage import OVERLAY_MESSAGE
from sandbox.worktree.include import list_included

FIX_MESSAGE = "Fix the failing checks"
FORMAT_MESSAGE = "Format the changed files"
_OURS = ("", "Empty start", OVERLAY_MESSAGE, FORMAT_MESSAGE, FIX_MESSAGE)
_EXAMPLES = 5
_SUBJECT_CHARS = 72
_PROMPT_CHARS = 10_000
_MOST_COMMITS = 200
_MOST_PRIVATE, _PRIVATE_BYTES = 100, 1 << 16  # beyond that they are data, not settings
_TRAILER = re.compile(r"(?:[\w-]+|BREAKING CHANGE): .+|\(cherry picked from .+")
_UNFINISHED = re.compile(r"(fixup|squash|amend)! |wip\b", re.IGNORECASE)
TAG = "commit-message"


def private_files(job: JobRecord) -> PrivateFiles:
    """Return the contents of the included files, as they are now and as the job got them."""
    # A copy has the time of its original, until the job writes to it.
    copies = _read(job.worktree, job.included, job.created_at.timestamp())
    return copies | private_files_in(job.live_source, job.repository)


def private_files_in(source: Path | None, repository: Repository) -> PrivateFiles:
    """Return the contents of a checkout's included files, which the user keeps out of git."""
    return _read(source, topmost(list_included(source, repository))) if source else frozenset()


def topmost(paths: Iterable[str | PurePosixPath]) -> list[str]:
    """Return those of the included files in which secrets are looked for."""
    return sorted(map(str, paths), key=lambda path: path.count("/"))[:_MOST_PRIVATE]


def _read(root: Path, names: list[str], written_before: float = math.inf) -> PrivateFiles:
    contents = set()
    for path in (root / name for name in names):
        with suppress(OSError):
            found = path.stat()
            is_settings = path.is_file() and 8 <= found.st_size <= _PRIVATE_BYTES
            if is_settings and found.st_mtime < written_before:
                contents.add(path.read_bytes())
    return frozenset(contents)


def subject_of(prompt: str) -> str:
    text = without_secrets(prompt.strip()[:_PROMPT_CHARS])
    line = " ".join(text.partition("\n")[0].split())
    return line if len(line) <= _SUBJECT_CHARS else line[: _SUBJECT_CHARS - 1] + "…"


def merge_message(job: JobRecord) -> str:
    return f"Merge branch '{job.target}'" if job.target else "Merge the work that this builds on"


def note_subjects(files: JobFiles, job: JobRecord) -> None:
    """Give each run the subject under which its uncommitted work is committed by default."""
    for number, run in enumerate(job.runs):
        if run.subject is None:
            run.subject = subject_of(job.prompt)
            with suppress(FileNotFoundError), files.prompt(number).open("rb") as file:
                run.subject = subject_of(file.read(_PROMPT_CHARS).decode(errors="replace"))


def take_proposal(summary: str) -> tuple[str, str | None]:
    """Split an agent's report into the report proper and the commit message that it proposes."""
    before, opening, rest = summary.rpartition(f"<{TAG}>")
    proposal, closing, after = rest.partition(f"</{TAG}>")
    message = without_secrets(proposal.strip().strip("`").strip()[:_PROMPT_CHARS])
    if not (opening and closing and message):
        return summary, None
    return (before.rstrip() + after).strip() or message, message


def split_trailers(message: str) -> tuple[str, list[str]]:
    text, _, last = message.strip().rpartition("\n\n")
    trailers = re.split(r"\n(?![ \t])", last)
    is_block = text and all(_TRAILER.match(each) for each in trailers)
    return (text.rstrip(), trailers) if is_block else (message.strip(), [])


def with_trailers(message: str, trailers: list[str]) -> str:
    text, own = split_trailers(message)
    return f"{text}\n\n" + "\n".join(dict.fromkeys([*own, *trailers])) if trailers else message


def _read_messages(repository: Repository, *revisions: str, most: int) -> list[str]:
    """Return the commits' messages, newest first and without merges."""
    options = ("--no-commit-header", "--encoding=UTF-8", "--no-merges", "--format=%B%x00")
    listing = repository.git.run("rev-list", *options, f"-{most}", *revisions, "--").stdout
    return [each.strip() for each in listing.decode(errors="replace").split("\0")[:-1]]


def recent_messages(job: JobRecord) -> list[str]:
    """Return examples for an agent, without their trailers, which name other people."""
    start = job.capture.head if job.capture else job.lineage.base
    messages = _read_messages(job.repository, start, most=_EXAMPLES)
    return [split_trailers(each)[0] for each in messages if each not in _OURS]


def squash_message(job: JobRecord) -> str:
    """Return the first real message, then the others as a list, then the trailers of all."""
    asked = [run.subject or subject_of(job.prompt) for run in job.runs]
    ours = {*_OURS, *asked, subject_of(job.prompt)}
    # After an update, the base may have only a squash of the commits that the job began on.
    began_on = [run.start_commit for run in job.runs if run.start_commit][:1]
    span = ("--ignore-missing", job.lineage.head, "--not", job.lineage.base, *began_on)
    messages = map(without_secrets, _read_messages(job.repository, *span, most=_MOST_COMMITS)[::-1])
    parts = [split_trailers(each) for each in dict.fromkeys(messages) if each not in ours]
    texts = [text for text, _ in parts if not _UNFINISHED.match(text)]
    first, *others = texts or [_first_unmerged_task(job, asked)]
    text = "\n\n".join([first, *(f"* {each}" for each in others)])
    whole = with_trailers(text, [each for _, trailers in parts for each in trailers])
    return without_secrets(whole, private_files(job))


def _first_unmerged_task(job: JobRecord, asked: list[str]) -> str:
    heads = [run.head_commit for run in job.runs[:-1]]
    merged = [index for index, head in enumerate(heads) if head == job.lineage.base]
    has_landed = merged and job.last_operation_id
    return asked[merged[-1] + 1 if has_landed else 0] or job.name
