"""A worker's one clone of each repository, and what its jobs leave there."""

from pathlib import Path

from orchestrator.cluster.protocol import repository_id
from orchestrator.cluster.transport import PREFIX
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.teardown import run_teardown
from orchestrator.jobs.workspace import drop_traces
from orchestrator.tasks.task import clear_after_crash
from sandbox.git.client import Git
from sandbox.git.registry import Worktree, list_worktrees
from sandbox.git.repository import Repository
from sandbox.system.locks import locked
from sandbox.worktree.delete import delete_worktree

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
