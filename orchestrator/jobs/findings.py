"""What a job's record says of its change: the counts, and what a reviewer should know."""

from collections.abc import Collection
from pathlib import PurePosixPath

from orchestrator.errors import NextStep
from orchestrator.jobs.records import AdvisedProblem, JobRecord, name_some, problem
from sandbox.git.changes import list_changes
from sandbox.git.risks import RISK_CODES, find_risks
from sandbox.worktree.gather import Gathered

_CACHES = frozenset(
    {
        *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"),
        *(".nox", ".venv", ".coverage", "node_modules", ".eslintcache", ".turbo", ".next"),
        *(".parcel-cache", ".gradle", ".cache", ".DS_Store"),
    }
)
_CACHE_SUFFIXES = (".pyc", ".egg-info", ".tsbuildinfo")
_MOST_IGNORED = 1000


def _is_cache(job: JobRecord, path: str) -> bool:
    parts = PurePosixPath(path).parts
    if any(part in _CACHES or part.endswith(_CACHE_SUFFIXES) for part in parts):
        return True
    return (job.worktree / path / "CACHEDIR.TAG").exists()  # cargo's target, for one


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
    found = [problem(*risk) for risk in find_risks(repository, base, head, changes)]
    if job.lineage.holds_uncommitted:
        cause = (
            "The job built on files that were uncommitted when it started, so its branch holds"
            " them too. Do not push it or merge it with plain git:"
        )
        step = NextStep("use {merge}, with {apply} if you have not committed them.")
        found.append(problem("BRANCH_HOLDS_UNCOMMITTED", cause, step))
    _set_warnings(job, {*RISK_CODES, "BRANCH_HOLDS_UNCOMMITTED"}, found)


def note_gathered(job: JobRecord, gathered: Gathered) -> None:
    """Record what is in the worktree but in no commit."""
    prepared = {path.rstrip("/") for path in (*job.prepared_ignored, *job.included)}
    made = [
        path
        for path in gathered.ignored
        if path.rstrip("/") not in prepared and not _is_cache(job, path)
    ]
    job.made_ignored = [*gathered.left_out, *made][:_MOST_IGNORED]
    found = {
        "IGNORED_FILES": (made, "Ignored files are in no commit, and go with the worktree"),
        "FILES_TOO_LARGE": (gathered.left_out, "Too large to commit; they go with the worktree"),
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
