"""Converting what format version 1 stored. No other code knows that format.

Its records left out each field that had its default, so these defaults must stay what they were.
Every step may be run again after a crash.
"""

import filecmp
import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.jobs.check_runs import own_key, run_key, save_run
from orchestrator.jobs.commit_message import note_subjects, squash_message
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import SUMMARY_CHARS, JobRecord, SetUp, now
from orchestrator.jobs.workspace import Workspace, pins_of
from sandbox.git.client import GitError
from sandbox.git.index import nul_terminated
from sandbox.git.pins import pin_owners
from sandbox.git.registry import (
    HiddenHead,
    Worktree,
    list_worktrees,
    move,
    read_line,
    worktree_with_branch,
    write_line,
)
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Lineage, branch_tip, committed_part
from sandbox.system.deletion import delete_below, delete_folder
from sandbox.system.paths import is_folder, walk, write_atomically
from sandbox.system.process import spawn_detached
from sandbox.worktree.create import repair_worktree, restore_index
from sandbox.worktree.reuse import detach

_PRIVATE_GIT_MARKER = "sidebranch-private"


def upgrade(database: sqlite3.Connection, home: Home) -> None:
    """Convert the records, in the caller's transaction, and the files beside them."""
    roots, jobs = set(), {}
    for (job_id,) in database.execute("SELECT id FROM jobs").fetchall():
        [text] = database.execute("SELECT record FROM jobs WHERE id = ?", (job_id,)).fetchone()
        job = _upgrade_job(database, home, json.loads(text))
        record = json.dumps(job.model_dump(), default=str)
        database.execute("UPDATE jobs SET record = ? WHERE id = ?", (record, job_id))
        roots.add(job.worktree_root)
        jobs[job_id] = job
    for operation_id, text in database.execute("SELECT id, record FROM operations").fetchall():
        for entry in (operation := json.loads(text)).get("entries", ()):
            if entry.get("saved") and not entry.get("undone") and entry["job_id"] in jobs:
                with suppress(GitError, OSError):
                    _convert_removal(Workspace.of(home, jobs[entry["job_id"]]), operation_id, entry)
        query = "UPDATE operations SET record = ? WHERE id = ?"
        database.execute(query, (json.dumps(operation), operation_id))
    for repository in {job.repository for job in jobs.values()}:
        with suppress(GitError, OSError):  # else a job's next pin converts its refs
            _hide_uncommitted(repository, jobs, roots)
    for note in (each for root in roots for each in root.glob("_spares/*.ready")):
        _pool_plain_spare(home, note)
    # Agents could write to these caches.
    for caches in home.root.glob("caches/" + "[0-9a-f]" * 16):
        caches.rename(home.folder("caches", "_trash") / os.urandom(4).hex())
    if (home.root / "caches/_trash").exists():
        spawn_detached("sandbox.trash", str(home.root / "caches"))
    for pattern in (
        "queues",
        "search.db",
        "locks/search",
        "data/*/merge-*",
        "data/*/check-*",
        "data/*/preview",
    ):
        for path in list(home.root.glob(pattern)):
            delete_below(path.parent, path.name)


def _upgrade_job(database: sqlite3.Connection, home: Home, old: dict[str, Any]) -> JobRecord:
    commands = old.get("check_commands", {})
    given = old.get("given_checks", [name for name, each in commands.items() if name == each])
    job = JobRecord.model_validate(
        old | {"given_checks": given, "repository_setup": old.get("setup")}
    )
    workspace = Workspace.of(home, job)
    job.forget("IGNORED_FILES_LENT")
    if job.has_worktree:
        began_on = next(filter(None, (run.start_commit for run in job.runs)), job.lineage.base)
        job.set_up = job.set_up or SetUp(command=job.setup, tree=began_on)
        job.set_up = None if job.confined else job.set_up  # it installed into the old caches
        job.prepared_at = job.prepared_at or now()
    if old.get("included"):
        _list_included(workspace, job, old["included"])
    _move_folders(workspace)
    if job.review in (None, "pending", "published") or job.has_worktree:
        for run in job.runs:
            if run.kind == "fix" and run.subject is None:
                run.subject = "Mend the failing checks"
        note_subjects(workspace.files, job)
    if job.review in ("pending", "published"):
        with suppress(GitError, OSError):  # its repository is out of reach
            _convert_results(database, workspace.files, job, old.get("tested"))
    return job


def _convert_results(
    database: sqlite3.Connection, files: JobFiles, job: JobRecord, tested: dict[str, str] | None
) -> None:
    """Keep showing the results that were current. A pass gets no row, so a merge checks again."""
    commands = json.dumps([job.setup, sorted(job.check_commands.items())])
    digest = hashlib.sha256(commands.encode()).hexdigest()[:16]
    tested = tested or {"head": job.run.head_commit or "", "commands": digest}
    job.checks_key = "stale" if job.checks else None
    if tested != {"head": job.lineage.head, "commands": digest}:
        job.checks = []
    elif job.checks:
        job.checks_key = own_key(job)
    if job.files_changed and job.commit_message is None:
        job.commit_message = squash_message(job)[:SUMMARY_CHARS]
    for path in (*files.root.glob("merge-*.json"), *files.root.glob("merge-*.told")):
        if (merge := json.loads(path.read_bytes())).get("commands") == digest:
            key = run_key(job, merge["failed_tree"], job.check_commands)
            failures = [CheckResult(**each) for each in merge["error"].get("checks", ())]
            save_run(database, [job], key, failures)


def _hide_uncommitted(repository: Repository, jobs: dict[str, JobRecord], roots: set[Path]) -> None:
    """Leave no ref, and no HEAD of our worktrees, that leads to the user's uncommitted work."""
    for job in (jobs[each] for each in pin_owners(repository) if each in jobs):
        pins_of(job).add()
        if job.settled and job.lineage.holds_uncommitted and (tip := repository.resolve(job.ref)):
            holder = worktree_with_branch(repository, job.branch)
            new = _without_uncommitted(job.repository, job.lineage, tip)
            if new != tip and holder in (None, job.worktree):
                pins_of(job).add(tip)
                if holder:
                    restore_index(Worktree(repository, holder), new)
                repository.swap_ref(job.ref, tip, new)
    own = {job.worktree for job in jobs.values()}
    for entry in list_worktrees(repository):
        is_pooled = entry.path.parent.parent in roots and entry.path not in own
        if is_pooled and entry.head and not entry.branch and not entry.is_missing:
            head = HiddenHead(committed_part(repository, entry.head), entry.head)
            detach(Worktree(repository, entry.path), head)
    for ref, commit in repository.refs("refs/sidebranch/cluster/").items():
        if (sent := jobs.get(ref.split("/")[3])) and committed_part(repository, commit) != commit:
            pins_of(sent).add(commit)
            repository.set_refs({ref: repository.commit(repository.empty_tree(), [], commit)})


def _without_uncommitted(repository: Repository, lineage: Lineage, commit: str) -> str:
    is_clean = committed_part(repository, commit) == commit
    return commit if is_clean else branch_tip(repository, replace(lineage, head=commit))


def _convert_removal(workspace: Workspace, operation_id: str, entry: dict[str, Any]) -> None:
    """Move what a removal saved in parts to where a renamed worktree lies."""
    job, saved, kept = workspace.job, entry["saved"], workspace.saved / operation_id
    parts = {workspace.files.root / "large" / operation_id: "files"}
    if job.last_operation_id == operation_id:
        parts |= {workspace.files.rescued / name: name for name in ("submodules", "folders")}
    for old in filter(Path.exists, parts):
        kept.mkdir(0o700, parents=True, exist_ok=True)
        shutil.move(old, kept / parts[old])
    if (lineage := Lineage(**entry["lineage"])).holds_uncommitted and saved["tip"]:
        old_tip, worktree = saved["tip"], saved["worktree"]
        saved["tip"] = tip = _without_uncommitted(job.repository, lineage, old_tip)
        pins_of(job).add(tip)
        if worktree and worktree["head"] == old_tip:
            worktree |= {"head": tip, "index_tree": job.repository.trees(tip)[0]}


def _list_included(workspace: Workspace, job: JobRecord, listed: list[str]) -> None:
    """Move the list of included files out of the record, where a folder stood for its files."""
    source = job.live_source or job.worktree
    names = [name for name in listed if not name.endswith("/")]
    for folder in set(listed).difference(names):
        names += (path for path, _ in walk(source, folder[:-1]))
    # It has no times, so one that differs from the user's counts as edited.
    _, edited, _ = filecmp.cmpfiles(source, job.worktree, names)
    job.made_ignored = list(dict.fromkeys([*job.made_ignored, *edited]))
    if workspace.files.root.exists() and not workspace.files.included.exists():
        write_atomically(workspace.files.included, nul_terminated(names))


def _move_folders(workspace: Workspace) -> None:
    job = workspace.job
    half_removed = Worktree(job.repository, job.worktree_root / "_removing" / job.worktree.name)
    if half_removed.exists and half_removed.find_git_dir() and not job.worktree.exists():
        move(half_removed, job.worktree)
        repair_worktree(workspace.worktree)
    if is_folder(temporary := workspace.files.root / "tmp"):
        delete_folder(temporary)
    if (old := workspace.files.root / "git").exists():
        git_dir = workspace.worktree.find_git_dir()
        for marker in git_dir.rglob(_PRIVATE_GIT_MARKER) if git_dir else ():
            write_line(marker, str(workspace.private_git / Path(read_line(marker) or "").name))
        workspace.private_git.parent.mkdir(0o700, parents=True, exist_ok=True)
        shutil.move(old, workspace.private_git)


def _pool_plain_spare(home: Home, note: Path) -> None:
    """Give a spare a note in the pool. The old notes there have no `state`, so theirs go."""
    with suppress(ValueError):  # a crash cut it short
        old, path = json.loads(note.read_bytes()), note.with_suffix("")
        fields = {
            "common_dir": old["repository"],
            "worktree": str(path),
            "worktree_root": str(path.parents[1]),
            "state": old | {"checkout_digest": old["digest"]},
        }
        folder = home.folder("spares", home.caches(Path(old["repository"])).name)
        write_atomically(folder / f"work-{path.name}.json", json.dumps(fields).encode())
    note.unlink()
    note.with_suffix(".lock").unlink(missing_ok=True)
