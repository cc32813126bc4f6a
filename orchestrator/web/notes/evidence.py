"""What a job's evidence says: in a few sentences, and on the files and lines that it is about."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from orchestrator.jobs.check_runs import own_commit
from orchestrator.jobs.evidence import in_words
from orchestrator.jobs.records import JobRecord
from orchestrator.review.forecast import changes_of
from orchestrator.review.job_view import JobView
from orchestrator.web.diff.files import find_version, moved_line
from orchestrator.web.text import visible
from sandbox.git.client import GitError
from sandbox.git.repository import Repository

_Lines = tuple[tuple[int, int], ...]


class FileEvidence(NamedTuple):
    """The evidence on one version of a file. `blob` is empty if the file is deleted."""

    path: str
    blob: str
    is_restored: bool
    unguarded: _Lines


def sentences(job: JobRecord) -> list[str]:
    is_current = job.settled and job.evidence_key == job.key_for_evidence
    return in_words(job.evidence) if is_current and job.checks_passed and job.files_changed else []


def evidence_on_files(view: JobView) -> list[FileEvidence]:
    job, evidence = view.job, view.job.current_evidence
    if not (view.is_undecided and view.change and job.checks_passed):
        return []
    found = []
    for change in changes_of(job.repository, *view.change):
        is_restored = any(path in evidence.restored for path in change.paths)
        hunks = (each for each in evidence.unguarded or () if each.path == change.path)
        lines = tuple((each.start, each.end) for each in hunks)
        if is_restored or lines:
            blob = "" if change.change == "deleted" else change.blob
            for version in _versions(job.repository, own_commit(job), change.path, blob, lines):
                found.append(
                    FileEvidence(visible(change.path), version[0], is_restored, version[1])
                )
    return found


@lru_cache(maxsize=500)
def _versions(
    repository: Repository, checked: str, path: str, blob: str, lines: _Lines
) -> list[tuple[str, _Lines]]:
    """Number the lines for the file that was checked, and for `blob`, which lacks the user's."""
    with suppress(GitError):  # a submodule
        if blob and (version := find_version(repository, checked, path)) and version.blob != blob:

            def move(line: int) -> int:
                return moved_line(repository, version.blob, blob, line).number

            return [(version.blob, lines), (blob, tuple((move(a), move(b)) for a, b in lines))]
    return [(blob, lines)]
