"""A call's context: its caller, its settings, and the jobs and repositories that it names."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from orchestrator.errors import NextStep, SidebranchError, readable
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings, load_settings
from orchestrator.jobs.store import Store, repository_key
from sandbox.git.client import GitError
from sandbox.git.pins import pin_owners
from sandbox.git.repository import Checkout, Repository, find_checkout, find_repository

FrontEnd = Literal["python", "cli", "mcp", "web"]


@dataclass
class Context:
    home: Home
    store: Store
    directory: Path = Path("/")
    front_end: FrontEnd = "python"

    @classmethod
    def at(cls, home: Home) -> "Context":
        """Return the context of a background process, which has no caller."""
        return cls(home, Store(home))

    @cached_property
    def settings(self) -> Settings:
        return load_settings()

    @property
    def worktree_root(self) -> Path:
        if self.settings.worktrees_dir:
            return Path(self.settings.worktrees_dir)
        if os.environ.get("SIDEBRANCH_HOME"):
            return self.home.root / "worktrees"
        return (Path.home() / "sidebranch-worktrees").resolve()

    def job(self, reference: str, *, to_change: bool = False) -> JobRecord:
        is_person = self.front_end == "cli"
        # A name is first of all that of a job where the person stands.
        is_name = is_person and not self.store.has(readable(reference))
        here = find_repository(self.directory) if is_name else None
        near = here.common_dir if here else None
        job = self.store.resolve(reference, to_change=to_change, by_prefix=is_person, near=near)
        if not job.common_dir.exists() and (here := find_repository(self.directory)):
            _follow_move(self.store, here)
            return self.store.get(job.id)
        return job

    def folder(self, cwd: str | None = None) -> Path:
        return self.directory / os.path.expanduser(cwd or "")

    def checkout(self, cwd: str | None = None) -> Checkout:
        checkout = find_checkout(self.folder(cwd))
        if checkout is None:
            raise _not_a_repository(self.folder(cwd))
        _follow_move(self.store, checkout.repository)
        return checkout

    def repository(self, cwd: str | None = None) -> Repository:
        repository = find_repository(self.folder(cwd))
        if repository is None:
            raise _not_a_repository(self.folder(cwd))
        _follow_move(self.store, repository)
        return repository


def _not_a_repository(folder: Path) -> SidebranchError:
    fault = "is not in a git repository" if folder.is_dir() else "is not a folder"
    step = "Name a repository with {cwd}, run `git init` there, or start the job with {scratch}."
    return SidebranchError("NOT_A_REPOSITORY", f"{folder} {fault}.", NextStep(step))


def _follow_move(store: Store, repository: Repository) -> None:
    """Update the records of a repository that was moved, which we know by our pins in it."""
    new_key = repository_key(repository.common_dir)
    if store.database.execute("SELECT 1 FROM jobs WHERE repository = ?", (new_key,)).fetchone():
        return
    job_ids = pin_owners(repository)
    old_places = {store.get(job_id).common_dir for job_id in job_ids if store.has(job_id)}
    # Where the old place is still there, this is a copy.
    for old in [place for place in old_places if not place.exists()]:
        _move_records(store, Repository(old), repository)


def _move_records(store: Store, old: Repository, new: Repository) -> None:
    from sandbox.git.registry import Worktree
    from sandbox.worktree.create import repair_worktree

    def moved(path: Path) -> Path:
        return new.root / path.relative_to(old.root) if path.is_relative_to(old.root) else path

    for job in store.find(common_dir=old.common_dir, only_open=True):
        if job.has_worktree:
            with suppress(GitError, OSError):  # its folder may be gone; the branch still counts
                repair_worktree(Worktree(new, moved(job.worktree)))
    with store.transaction() as database:
        for job in store.find(common_dir=old.common_dir):
            job.common_dir, job.source = new.common_dir, job.source and moved(job.source)
            job.worktree, job.worktree_root = moved(job.worktree), moved(job.worktree_root)
            store.save(job)
        keys = (repository_key(new.common_dir), repository_key(old.common_dir))
        for table in ("operations", "trust", "check_runs"):
            database.execute(
                f"UPDATE OR IGNORE {table} SET repository = ? WHERE repository = ?", keys
            )
