"""A job's worktree, branch and pins, and the one way to learn what they hold."""

import errno
import filecmp
import math
import os
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.jobs.findings import made_ignored, note_elsewhere, note_gathered
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.records import JobRecord, name_some
from sandbox.confinement.policy import Policy
from sandbox.git.client import GitError
from sandbox.git.index import nul_terminated
from sandbox.git.registry import Worktree
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Upstream
from sandbox.overlay.separation import Separator
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import walk
from sandbox.worktree.create import create_worktree, move_worktree
from sandbox.worktree.gather import Gathered, gather, paths_in
from sandbox.worktree.include import copy_included
from sandbox.worktree.private_git import abandon_private_git, close_private_git
from sandbox.worktree.submodules import follow_folder


def slug(text: str, length: int) -> str:
    plain = "".join(
        c for c in unicodedata.normalize("NFKD", text[:500]) if not unicodedata.combining(c)
    )
    words = re.sub(r"[^a-z0-9]+", "-", plain.lower()).strip("-")
    return words if len(words) <= length else words[: length + 1].rsplit("-", 1)[0][:length]


def jobs_folder(worktree_root: Path, repository: Repository) -> Path:
    return worktree_root / (slug(repository.root.name.removesuffix(".git"), 60) or "repository")


def spares_folder(worktree_root: Path) -> Path:
    return worktree_root / "_spares"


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


def keep_and_name(job: JobRecord, commits: Mapping[str, str]) -> None:
    """Pin work that is in no diff, and say where it is. `commits` are by what they hold."""
    if commits:
        pin(job, *commits.values())
        named = name_some((f"{name} ({commit[:12]})" for name, commit in commits.items()), 10)
        note_elsewhere(job, f"Some work is not in the job's diff. `git show` has it: {named}")


def side_folders(worktree_root: Path, job_id: str) -> tuple[Path, Path]:
    """A confined run's git directory, and what was moved out of the worktree unread.

    They lie beside the worktree: on its disk, and as safe as it is if the state folder goes.
    """
    return worktree_root / "_git" / job_id, worktree_root / "_saved" / job_id


def drop_traces(
    home: Home, repository: Repository, job_id: str, worktree_root: Path | None = None
) -> None:
    if repository.exists:
        drop_pins(repository, job_id)
    beside = side_folders(worktree_root, job_id) if worktree_root else ()
    files = home.job_files(job_id)
    for folder in (files.temporary, files.root, *beside):
        delete_folder(folder)


class Found(NamedTuple):
    """`gathered` is None without a worktree, and `tip` without a branch."""

    gathered: Gathered | None
    tip: str | None


@dataclass(frozen=True)
class Workspace:
    """The places of `job`, which is a copy of its record as it was."""

    job: JobRecord
    home: Home

    @classmethod
    def of(cls, home: Home, job: JobRecord) -> "Workspace":
        return cls(job.model_copy(), home)

    @property
    def worktree(self) -> Worktree:
        return Worktree(self.job.repository, self.job.worktree)

    @property
    def is_made(self) -> bool:
        """Whether a folder in its place is the job's worktree."""
        return self.job.has_worktree or self.job.run.makes_worktree

    @property
    def source(self) -> Path | None:
        """The checkout that the job was started from, while that exists."""
        return self.job.source if self.job.source and self.job.source.is_dir() else None

    @property
    def files(self) -> JobFiles:
        return self.home.job_files(self.job.id)

    @property
    def private_git(self) -> Path:
        in_format_1 = self.files.root / "git"
        return (
            in_format_1
            if in_format_1.exists()
            else side_folders(self.job.worktree_root, self.job.id)[0]
        )

    @property
    def saved(self) -> Path:
        return side_folders(self.job.worktree_root, self.job.id)[1]

    @property
    def confinement(self) -> Policy | None:
        job = self.job
        checkouts = dict.fromkeys(
            (job.repository.root, job.common_dir, job.source or job.common_dir)
        )
        hidden = (
            self.home.root,
            *(each.parent for each in side_folders(job.worktree_root, job.id)),
        )
        return Policy((job.worktree,), tuple(checkouts), hidden) if job.confined else None

    @cached_property
    def copied(self) -> dict[str, float]:
        """The files from .worktreeinclude, each with the time up to which it is only a copy."""
        with suppress(FileNotFoundError), self.files.included.open("rb") as file:
            names = os.fsdecode(file.read()).split("\0")[:-1]
            return dict.fromkeys(names, os.fstat(file.fileno()).st_mtime)
        # Format 1 has them in the record, where a folder stands for the many that it had.
        names = [name for name in self.job.included if not name.endswith("/")]
        for folder in set(self.job.included).difference(names) if self.source else ():
            names += (path for path, _ in walk(self.source or Path(), folder[:-1]))
        # It has no times, so one that differs from the user's counts as edited.
        _, edited, _ = filecmp.cmpfiles(self.source or self.job.worktree, self.job.worktree, names)
        return dict.fromkeys(names, math.inf) | dict.fromkeys(edited, 0)

    @cached_property
    def included(self) -> frozenset[str]:
        """The copies, which enter no commit. One that the base has since gained is a plain file."""
        return frozenset(self.copied).difference(
            paths_in(self.job.repository, self.job.lineage.base, self.copied)
        )

    def create(self, commit: str, *, on_branch: bool, use_spare: bool) -> None:
        job = self.job
        create_worktree(
            job.repository,
            job.worktree,
            job.branch if on_branch else None,
            commit,
            source=self.source,
            spares=spares_folder(job.worktree_root) if use_spare else None,
            confinement=self.confinement,
        )

    def copy_included(self) -> list[str]:
        """Those that the worktree lacks."""
        names = copy_included(self.source, self.worktree) if self.source else []
        if names:
            self.home.folder("data", self.job.id)
            draft = self.files.included.with_suffix(".draft")
            draft.write_bytes(nul_terminated({**self.copied, **dict.fromkeys(names)}))
            draft.replace(self.files.included)
        return names

    def look(self, *, rescue: bool = False) -> Found:
        """With `rescue`, the git data that no commit can hold is set aside."""
        gathered = None
        if self.is_made and self.worktree.exists:
            rescue_to = self.files.rescued if rescue else None
            gathered = gather(
                self.worktree, self.confinement, exclude=self.included, rescue_to=rescue_to
            )
            if gathered.branch == self.job.branch:
                return Found(gathered, gathered.head)
        return Found(gathered, self.job.repository.resolve(self.job.ref))

    def note(self, job: JobRecord, gathered: Gathered) -> None:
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
        keep_and_name(job, commits)

    @property
    def separator(self) -> Separator:
        job = self.job
        captured = (job.capture.head, job.capture.snapshot) if job.capture else None
        target = Upstream(job.target, f"{pin_prefix(job.id)}remotes/") if job.target else None
        return Separator(job.repository, target, captured, self.included)

    @property
    def out_of_reach(self) -> "Workspace":
        """Where the worktree is while it is read for the last time."""
        place = self.job.worktree_root / "_removing" / self.job.worktree.name
        return Workspace(self.job.model_copy(update={"worktree": place}), self.home)

    def put_back(self) -> None:
        """Undo a move out of reach, also after a crash."""
        moved, place = self.out_of_reach.worktree, self.job.worktree
        if moved.exists:
            if os.path.lexists(place):  # somebody has made the folder again, to save a file
                place.rename(moved.path / f"{place.name}-{os.urandom(3).hex()}")
            move_worktree(moved, place)
        elif (git_dir := self.worktree.find_git_dir()) and (git_dir / "modules").exists():
            follow_folder(git_dir, moved.path.resolve(), place.resolve())
