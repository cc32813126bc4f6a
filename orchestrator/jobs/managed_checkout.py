"""A worktree that sidebranch made, for a job or for the pool, and the folders that go with it."""

import os
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.records import CheckoutSpec
from sandbox.confinement.policy import Policy
from sandbox.git.index import nul_terminated
from sandbox.git.registry import Worktree
from sandbox.git.repository import Repository
from sandbox.system.paths import write_atomically
from sandbox.worktree.create import create_worktree
from sandbox.worktree.include import copy_included


def jobs_folder(worktree_root: Path, repository: Repository) -> Path:
    return worktree_root / (slug(repository.root.name.removesuffix(".git"), 60) or "repository")


def slug(text: str, length: int) -> str:
    plain = "".join(
        c for c in unicodedata.normalize("NFKD", text[:500]) if not unicodedata.combining(c)
    )
    words = re.sub(r"[^a-z0-9]+", "-", plain.lower()).strip("-")
    return words if len(words) <= length else words[: length + 1].rsplit("-", 1)[0][:length]


def side_folders(worktree_root: Path, name: str) -> tuple[Path, Path]:
    """Return where a confined run's git directory lies, and what was moved out of the worktree.

    Both are beside the worktree: on its disk, and as safe as it is if the state folder goes.
    """
    return worktree_root / "_git" / name, worktree_root / "_saved" / name


@dataclass(frozen=True)
class ManagedCheckout:
    """A worktree and its folders. `name` is the id of its job, or its name in the pool."""

    home: Home
    spec: CheckoutSpec
    name: str
    path: Path

    @property
    def worktree(self) -> Worktree:
        return Worktree(self.spec.repository, self.path)

    @property
    def files(self) -> JobFiles:
        return self.home.job_files(self.name)

    @property
    def private_git(self) -> Path:
        return side_folders(self.spec.worktree_root, self.name)[0]

    @property
    def confinement(self) -> Policy | None:
        spec = self.spec
        checkouts = (spec.repository.root, spec.common_dir, spec.source or spec.common_dir)
        beside = (each.parent for each in side_folders(spec.worktree_root, self.name))
        policy = Policy((self.path,), tuple(dict.fromkeys(checkouts)), (self.home.root, *beside))
        return policy if spec.confined else None

    @cached_property
    def copied(self) -> dict[str, float]:
        """The files from .worktreeinclude, each with the time up to which it is only a copy."""
        with suppress(FileNotFoundError), self.files.included.open("rb") as file:
            names = os.fsdecode(file.read()).split("\0")[:-1]
            return dict.fromkeys(names, os.fstat(file.fileno()).st_mtime)
        return {}

    def create(
        self,
        commit: str,
        branch: str | None = None,
        move_spare: Callable[[Worktree], bool] | None = None,
    ) -> None:
        create_worktree(
            self.spec.repository,
            self.path,
            branch,
            commit,
            source=self.spec.live_source,
            confinement=self.confinement,
            move_spare=move_spare,
        )

    def copy_included(self) -> list[str]:
        """Copy the included files that the worktree lacks, and return their names."""
        source = self.spec.live_source
        if names := copy_included(source, self.worktree) if source else []:
            self.home.folder("data", self.name)
            write_atomically(self.files.included, nul_terminated({*self.copied, *names}))
            self.__dict__.pop("copied")
        return names
