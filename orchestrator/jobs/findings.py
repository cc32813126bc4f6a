"""The counts and warnings that a job's record holds about its change."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path, PurePosixPath

from orchestrator.errors import NextStep
from orchestrator.jobs.commit_message import squash_message
from orchestrator.jobs.records import SUMMARY_CHARS, AdvisedProblem, JobRecord, problem
from orchestrator.wording import name_some, shortened
from sandbox.git.changes import list_changes
from sandbox.git.risks import RISK_CODES, find_risks
from sandbox.system.paths import parents_of, walk
from sandbox.worktree.gather import WorktreeSnapshot

_CACHES = frozenset(
    {
        *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage"),
        *(".eslintcache", ".turbo", ".next", ".parcel-cache", ".gradle", ".cache", ".DS_Store"),
        *(".vite", ".vite-temp", ".vitest", ".tox", ".nox"),
    }
)
_DEPENDENCIES = frozenset({".venv", "venv", "node_modules"})
_CACHE_SUFFIXES = (".pyc", ".egg-info", ".tsbuildinfo")
_MOST_IGNORED = 1000
_PATH_CHARS = 250


def is_cache_name(name: str) -> bool:
    return name in _CACHES or name.endswith(_CACHE_SUFFIXES)


def is_cache(root: Path, path: str) -> bool:
    """Return whether `path` is, or lies in, a well-known cache or folder of dependencies."""
    parts = PurePosixPath(path).parts
    if any(map(is_cache_name, parts)):
        return True
    if _DEPENDENCIES.intersection(parts):
        return "venv" not in parts or os.path.exists(root / path / "pyvenv.cfg")
    return os.path.exists(root / path / "CACHEDIR.TAG")  # cargo's target, for one


def _set_warnings(job: JobRecord, codes: Collection[str], wanted: list[AdvisedProblem]) -> None:
    """Make `wanted` the only warnings among `codes`, leaving alone those that still hold."""
    kept = [each for each in job.warnings if each.code not in codes or each in wanted]
    job.warnings = kept + [each for each in wanted if each not in kept]


def count_changes(job: JobRecord) -> None:
    repository, base, head = job.repository, job.lineage.base, job.lineage.head
    changes = list_changes(repository, base, head) if base != head else []
    job.files_changed = len(changes)
    job.insertions = sum(change.insertions for change in changes)
    job.deletions = sum(change.deletions for change in changes)
    job.commit_message = squash_message(job)[:SUMMARY_CHARS] if changes else None
    found = [problem(*risk) for risk in find_risks(repository, base, head, changes)]
    if job.lineage.holds_uncommitted:
        cause = (
            "The job built on files that were uncommitted when it started. Its branch lacks those"
            f" files and that part of its change. `git diff {base[:12]} {head[:12]}` shows it all."
        )
        step = NextStep("Land it with {merge}, with {apply} if you have not committed them.")
        found.append(problem("BRANCH_HOLDS_UNCOMMITTED", cause, step))
    _set_warnings(job, {*RISK_CODES, "BRANCH_HOLDS_UNCOMMITTED"}, found)


def made_ignored(
    job: JobRecord, gathered: WorktreeSnapshot, root: Path, copied: Mapping[str, float]
) -> Iterator[str]:
    """Yield the ignored files that the job made or edited. See `ManagedCheckout.copied`."""
    prepared = {path.rstrip("/") for path in job.prepared_ignored}
    holders = {parent for path in copied for parent in (path, *parents_of(path))}
    prepared_at = job.prepared_at.timestamp() if job.prepared_at else 0
    before = set(job.made_ignored)
    for listed in gathered.ignored:
        top = listed.rstrip("/")
        if is_cache(root, listed):
            continue
        if listed in before or not (top in prepared or top in holders):
            yield listed
            continue
        below = (path for path, _ in walk(root, top)) if listed != top else [top]
        for path in below:
            since = copied.get(path, prepared_at if top in prepared else 0)
            is_made = path in before or is_written_after(root / path, since)
            if is_made and not is_cache(root, path):
                yield path


def is_written_after(path: Path, moment: float) -> bool:
    try:
        found = path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return found.st_ctime > moment and not stat.S_ISDIR(found.st_mode)


def note_gathered(job: JobRecord, gathered: WorktreeSnapshot, ignored: Iterable[str]) -> None:
    """Record what is in the worktree but in no commit. `ignored` is what `made_ignored` finds."""
    made = sorted(islice(ignored, _MOST_IGNORED))
    job.made_ignored = [*gathered.left_out, *made][:_MOST_IGNORED]
    found = {
        "IGNORED_FILES": (made, "Ignored files are in no commit, so no merge lands them"),
        "FILES_TOO_LARGE": (
            [path for path in gathered.left_out if path not in gathered.unread],
            "Too large to commit, so no merge lands them",
        ),
        "FILES_NOT_READ": (
            [
                f"{shortened(path, _PATH_CHARS)} ({cause})"
                for path, cause in gathered.unread.items()
            ],
            "These are in no diff, so the worktree stays until they are fixed or it is discarded",
        ),
        "SUBMODULE_CHANGED": (
            gathered.dirty_submodules,
            "Work inside a submodule is saved, but no merge lands it. Commit and push it there",
        ),
    }
    warnings = [
        problem(code, f"{text}: {name_some(paths)}")
        for code, (paths, text) in found.items()
        if paths
    ]
    _set_warnings(job, found, warnings)
    if gathered.nested:
        text = "The files of a nested repository count as plain files; its history is set aside"
        job.warn(problem("NESTED_REPOSITORY", f"{text}: {name_some(gathered.nested)}"))


def note_elsewhere(job: JobRecord, message: str) -> None:
    """Add a WORK_ELSEWHERE warning. It replaces none, as each may be the only way to some work."""
    if (warning := problem("WORK_ELSEWHERE", message)) not in job.warnings:
        job.warnings = [*job.warnings, warning]
