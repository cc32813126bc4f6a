"""A worker's one clone of each repository, and what its jobs leave there."""

import socket
from contextlib import suppress
from pathlib import Path

from orchestrator.cluster.protocol import repository_id
from orchestrator.cluster.transport import PREFIX
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import UNDO_PERIOD, JobRecord, now, problem
from orchestrator.jobs.teardown import run_teardown
from orchestrator.jobs.workspace import drop_traces
from orchestrator.tasks.task import clear_after_crash
from sandbox.git.client import Git
from sandbox.git.registry import Worktree, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked
from sandbox.worktree.delete import delete_worktree
from sandbox.worktree.removed import move_aside, saved_folder

REMOTE = "origin"


def worker_context(context: Context) -> Context:
    """Return a context with its own state folder, as a machine may be caller and worker."""
    return Context.at(Home(context.home.folder("worker")))


def _place(home: Home, url: str) -> Path:
    return home.folder("clones") / f"{repository_id(url)}.git"


def clone_of(home: Home, url: str, object_format: str) -> Repository:
    """Return the worker's bare clone, which starts empty: each job fetches what it needs."""
    repository = Repository(_place(home, url))
    with locked(home.folder("clones")):
        if not (repository.common_dir / "config").exists():
            options = ("--bare", "--template=", f"--object-format={object_format}")
            Git(home.root).run("init", *options, str(repository.common_dir))
        repository.git.run("config", f"remote.{REMOTE}.url", url)
    return repository


def worktree_of(context: Context, job_id: str) -> Path:
    """Return one folder for all of a job's turns, as some CLIs resume only in the same one."""
    return context.worktree_root / "_cluster" / job_id


def branch_of(job_id: str) -> str:
    return f"job-{job_id}"


def keep_uncommitted(context: Context, job: JobRecord, try_id: str) -> None:
    """Save a worktree whose work is not all in commits, and delete those saved 30 days ago."""
    root = saved_folder(context.worktree_root)
    for old in root.glob("cluster-*"):
        with suppress(FileNotFoundError):
            if old.stat().st_mtime < (now() - UNDO_PERIOD).timestamp():
                delete_folder(old)
    has_more = any(each.code in ("SUBMODULE_CHANGED", "FILES_NOT_READ") for each in job.warnings)
    if (job.made_ignored or has_more) and job.worktree.is_dir():
        run_teardown(context.home, job.id, job.worktree)
        kept = root / f"cluster-{job.id}" / try_id
        move_aside(Worktree(job.repository, job.worktree), kept)
        place = f"{socket.gethostname()}:{kept / 'files'}"
        job.warn(problem("WORKTREE_KEPT", f"What is in no commit stays for 30 days in {place}."))


def remove_traces(context: Context, repository: Repository, job_id: str) -> None:
    """Delete the job's worktree, refs and files from the worker. Hold the job's lock."""
    run_teardown(context.home, job_id, worktree_of(context, job_id))
    delete_worktree(Worktree(repository, worktree_of(context, job_id)), context.worktree_root)
    ours = (f"{PREFIX}{job_id}/", f"refs/heads/{branch_of(job_id)}")
    repository.set_refs(dict.fromkeys(repository.refs(*ours)))
    drop_traces(context.home, repository, job_id, context.worktree_root)


def clear_job(context: Context, url: str, job_id: str) -> None:
    """Clean up after a job whose process was killed."""
    with locked(context.home.job_lock(f"{job_id}-worker")):
        clear_after_crash(context.home, job_id)
        remove_traces(context, Repository(_place(context.home, url)), job_id)


def clear_abandoned_jobs(context: Context, url: str) -> None:
    if _place(context.home, url).exists():
        for entry in list_worktrees(Repository(_place(context.home, url))):
            if entry.path == worktree_of(context, entry.path.name):
                clear_job(context, url, entry.path.name)
