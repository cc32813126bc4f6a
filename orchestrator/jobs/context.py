"""All that one call needs to know of its caller and its surroundings."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from orchestrator.errors import NextStep, SidebranchError, readable
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.relocation import follow_move
from orchestrator.jobs.settings import Settings, load_settings
from orchestrator.jobs.store import Store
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
        """For a background process, which has no caller."""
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
        near = (
            find_repository(self.directory)
            if is_person and not self.store.has(readable(reference))
            else None
        )
        job = self.store.resolve(
            reference,
            to_change=to_change,
            by_prefix=is_person,
            near=near.common_dir if near else None,
        )
        if not job.common_dir.exists() and (here := find_repository(self.directory)):
            follow_move(self.store, here)
            return self.store.get(job.id)
        return job

    def folder(self, cwd: str | None = None) -> Path:
        return self.directory / os.path.expanduser(cwd or "")

    def checkout(self, cwd: str | None = None) -> Checkout:
        checkout = find_checkout(self.folder(cwd))
        if checkout is None:
            raise _not_a_repository(self.folder(cwd))
        follow_move(self.store, checkout.repository)
        return checkout

    def repository(self, cwd: str | None = None) -> Repository:
        repository = find_repository(self.folder(cwd))
        if repository is None:
            raise _not_a_repository(self.folder(cwd))
        follow_move(self.store, repository)
        return repository


def _not_a_repository(folder: Path) -> SidebranchError:
    fault = "is not in a git repository" if folder.is_dir() else "is not a folder"
    return SidebranchError(
        "NOT_A_REPOSITORY",
        f"{folder} {fault}.",
        NextStep(
            "Name a repository with {cwd}, run `git init` there, or start the job with {scratch}."
        ),
    )
