"""The worktrees that sidebranch makes, and the one way to learn what a job's holds."""

import errno
import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.jobs.findings import made_ignored, note_elsewhere, note_gathered
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.records import CheckoutSpec, JobRecord, name_some
from sandbox.confinement.policy import Policy
from sandbox.git.client import GitError
from sandbox.git.index import nul_terminated
from sandbox.git.registry import Worktree
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Upstream
from sandbox.overlay.separation import Separator
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import write_atomically
from sandbox.worktree.create import create_worktree, move_worktree
from sandbox.worktree.gather import WorktreeSnapshot, gather, paths_in
from sandbox.worktree.include import copy_included
from sandbox.worktree.private_git import abandon_private_git, close_private_git
from sandbox.worktree.submodules import follow_folder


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


def pin_prefix(job_id: str) -> str:
    return f"refs/sidebranch/jobs/{job_id}/"


def pin(job: JobRecord, *extra_commits: str) -> None:
    """Keep the job's commits through `git gc`, whatever becomes of its branch."""
    lineage = job.lineage
    commits = {
        "base": lineage.base,
        "head": lineage.head,
        "overlay": lineage.overlay,
        "capture": job.capture and job.capture.snapshot,
        f"run-{len(job.runs)}": job.run.head_commit,
        **{f"saved/{commit}": commit for commit in extra_commits},
    }
    prefix = pin_prefix(job.id)
    job.repository.set_refs({prefix + name: commit for name, commit in commits.items() if commit})


def drop_pins(repository: Repository, job_id: str) -> None:
    repository.set_refs(dict.fromkeys(repository.refs(pin_prefix(job_id))))


def pin_and_warn(job: JobRecord, commits: Mapping[str, str]) -> None:
    """Pin commits that are in no diff, and name them in a warning. The keys describe them."""
    if commits:
        pin(job, *commits.values())
        named = name_some((f"{name} ({commit[:12]})" for name, commit in commits.items()), 10)
        note_elsewhere(job, f"Some work is not in the job's diff. `git show` has it: {named}")


def drop_traces(
    home: Home, repository: Repository, job_id: str, worktree_root: Path | None = None
) -> None:
    if repository.exists:
        drop_pins(repository, job_id)
    beside = side_folders(worktree_root, job_id) if worktree_root else ()
    files = home.job_files(job_id)
    for folder in (files.temporary, files.root, *beside):
        delete_folder(folder)


class WorkspaceContent(NamedTuple):
    """A reading of a job's worktree and branch. Either is None if it does not exist."""

    gathered: WorktreeSnapshot | None
    tip: str | None


@dataclass(frozen=True)
class Workspace(ManagedCheckout):
    """A job's checkout. `job` is a copy of its record as it was."""

    job: JobRecord

    @classmethod
    def of(cls, home: Home, job: JobRecord) -> "Workspace":
        job = job.model_copy()
        return cls(home, job, job.id, job.worktree, job)

    @property
    def is_made(self) -> bool:
        """Whether a folder at the worktree's path belongs to the job."""
        return self.job.has_worktree or self.job.run.makes_worktree

    @property
    def saved(self) -> Path:
        return side_folders(self.job.worktree_root, self.job.id)[1]

    @cached_property
    def included(self) -> frozenset[str]:
        """The copied files, which enter no commit, except any that the base has since gained."""
        return frozenset(self.copied).difference(
            paths_in(self.job.repository, self.job.lineage.base, self.copied)
        )

    def look(self, *, rescue: bool = False) -> WorkspaceContent:
        """Read the worktree and branch. `rescue` sets aside git data that no commit can hold."""
        gathered = None
        if self.is_made and self.worktree.exists:
            rescue_to = self.files.rescued if rescue else None
            gathered = gather(
                self.worktree, self.confinement, exclude=self.included, rescue_to=rescue_to
            )
            if gathered.branch == self.job.branch:
                return WorkspaceContent(gathered, gathered.head)
        return WorkspaceContent(gathered, self.job.repository.resolve(self.job.ref))

    def note(self, job: JobRecord, gathered: WorktreeSnapshot) -> None:
        note_gathered(job, gathered, made_ignored(job, gathered, self.job.worktree, self.copied))

    def import_private_git(self, job: JobRecord) -> None:
        """Take in what a confined command did with git. `job` gets the warnings."""
        if not (confinement := self.confinement):
            return
        try:
            commits = close_private_git(self.worktree, self.private_git, confinement)
        except GitError as error:
            if not job.repository.exists or os.strerror(errno.ENOSPC) in error.reason:
                raise  # the next look tries again
            place = self.files.rescued / f"git-{os.urandom(3).hex()}"
            abandon_private_git(self.worktree, self.private_git, place)
            fault = f"Git refused the job's commits, so only its files count: {error.reason[:300]}"
            return note_elsewhere(job, f"{fault}\nThe commits are in {place}.")
        fetched = {name: commits.pop(name) for name in list(commits) if name.startswith("remotes/")}
        job.repository.set_refs({pin_prefix(job.id) + name: each for name, each in fetched.items()})
        pin_and_warn(job, commits)

    @property
    def separator(self) -> Separator:
        job = self.job
        captured = (job.capture.head, job.capture.snapshot) if job.capture else None
        target = Upstream(job.target, f"{pin_prefix(job.id)}remotes/") if job.target else None
        return Separator(job.repository, target, captured, self.included)

    @property
    def removal_workspace(self) -> "Workspace":
        """The workspace at the path that the worktree is moved to just before its removal."""
        place = self.job.worktree_root / "_removing" / self.job.worktree.name
        return Workspace.of(self.home, self.job.model_copy(update={"worktree": place}))

    def put_back(self) -> None:
        """Move the worktree back from `removal_workspace`, also after a crash."""
        moved, place = self.removal_workspace.worktree, self.job.worktree
        if moved.exists:
            if os.path.lexists(place):  # somebody has made the folder again, to save a file
                place.rename(moved.path / f"{place.name}-{os.urandom(3).hex()}")
            move_worktree(moved, place)
        elif (git_dir := self.worktree.find_git_dir()) and (git_dir / "modules").exists():
            follow_folder(git_dir, moved.path.resolve(), place.resolve())
