"""The table of check runs. A result belongs to a tree and all else that the run read."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from orchestrator.jobs.commands import CONFIG_NAME
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec, JobRecord
from orchestrator.jobs.store import Store, repository_key
from sandbox.git.patterns import matching
from sandbox.git.repository import Repository
from sandbox.git.three_way import changed_paths, with_paths_from
from sandbox.overlay.lineage import Lineage, overlay_commit, with_overlay
from sandbox.worktree.include import included_digest

_OWN_FILES = {CONFIG_NAME, ".worktreeinclude"}


def run_key(spec: CheckoutSpec, tree: str, checks: Mapping[str, str]) -> str:
    """Return the key of a run of `checks` on `tree`, with the included files as they are now."""
    source = spec.live_source
    included = included_digest(source, spec.repository) if source else ""
    files = {_read_by(spec, tree, name) for name in checks}
    read = tree if files <= {tree} else sorted(files)
    facts = [read, spec.setup, list(checks.items()), included, spec.confined, str(spec.network)]
    return hashlib.sha256(json.dumps([*facts, spec.services]).encode()).hexdigest()


def _read_by(spec: CheckoutSpec, tree: str, check: str) -> str:
    """Return `tree`, or a hash of the files in it that the check's `paths` and setup's name."""
    if not (paths := spec.check_paths.get(check)):
        return tree
    return _digest(spec.repository, tree, tuple(paths), tuple(spec.setup_inputs))


@lru_cache(256)
def _digest(repository: Repository, tree: str, paths: Sequence[str], inputs: Sequence[str]) -> str:
    entries = {
        each.partition("\t")[2]: each for each in repository.git.fields("ls-tree", "-rz", tree)
    }
    if not (named := matching(entries, paths)):
        return tree  # a misspelt pattern must not make a result hold for ever
    read = [entries[path] for path in (*named, *matching(entries, inputs))]
    return hashlib.sha256(json.dumps(read).encode()).hexdigest()


def find_run(store: Store, repository: Repository, key: str) -> list[CheckResult]:
    """Return the results of the latest run with this key, or an empty list."""
    query = "SELECT results FROM check_runs WHERE repository = ? AND key = ?"
    row = store.database.execute(query, (repository_key(repository.common_dir), key)).fetchone()
    return [CheckResult(**each) for each in json.loads(row[0])] if row else []


def save_run(
    database: sqlite3.Connection, jobs: Sequence[JobRecord], key: str, results: list[CheckResult]
) -> None:
    """Store a run that was made for `jobs`. Purging one of them deletes it."""
    repository, job_ids = repository_key(jobs[0].common_dir), " ".join(job.id for job in jobs)
    for name, part in ({each.key: [each] for each in results if each.key} | {key: results}).items():
        row = (repository, name, job_ids, time.time(), json.dumps([dict(each) for each in part]))
        database.execute("REPLACE INTO check_runs VALUES (?, ?, ?, ?, ?)", row)


def own_commit(job: JobRecord, head: str | None = None) -> str:
    """Return a commit of the job's present files, with the user's uncommitted work.

    What setup wrote is left out, since a check runs setup itself. So are our two config files,
    which are read from the user's checkout.
    """
    lineage = replace(job.lineage, head=head or job.lineage.head)
    capture = (job.capture.head, job.capture.snapshot) if job.capture else None
    return _own_commit(job.repository, lineage, capture)


@lru_cache(256)
def _own_commit(repository: Repository, lineage: Lineage, capture: tuple[str, str] | None) -> str:
    if not (capture and lineage.overlay):
        return lineage.head
    paths = set(changed_paths(repository, *capture)) - _OWN_FILES
    if not paths:
        return lineage.head
    tree = with_paths_from(repository, lineage.head, with_overlay(repository, lineage), paths)
    return overlay_commit(repository, lineage.head, tree) or lineage.head


def own_key(job: JobRecord) -> str:
    return run_key(job, job.repository.trees(own_commit(job))[0], job.check_commands)


def refresh_results(store: Store, job: JobRecord) -> None:
    """Set `job.checks` to the results for its present files and commands, if there are any."""
    if job.check_commands:
        key = own_key(job)
        if results := find_run(store, job.repository, key):
            job.checks = [CheckResult(**each.model_dump()) for each in results]
            job.checks_key = key
        elif key != job.checks_key:
            job.checks = []
