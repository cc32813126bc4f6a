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

from orchestrator.jobs.findings import is_cache, made_ignored, note_elsewhere, note_gathered
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.records import CheckoutSpec, JobRecord
from orchestrator.wording import name_some
from sandbox.confinement.policy import Policy
from sandbox.git.client import GitError
from sandbox.git.index import nul_terminated
from sandbox.git.pins import Pins
from sandbox.git.registry import HiddenHead, Worktree
from sandbox.git.repository import Repository
from sandbox.overlay.lineage import Upstream, branch_tip, committed_part, with_hidden
from sandbox.overlay.separation import Separator
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import stamp, walk, write_atomically
from sandbox.worktree.create import create_worktree
from sandbox.worktree.gather import WorktreeSnapshot, gather, paths_in
from sandbox.worktree.include import copy_included
from sandbox.worktree.private_git import abandon_private_git, close_private_git
from sandbox.worktree.removed import Reproducible, saved_folder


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
    return worktree_root / "_git" / name, saved_folder(worktree_root) / name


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
    def shows_uncommitted(self) -> bool:
        """True if a command's commit could add uncommitted work, so that it must move no ref."""
        return bool(self.worktree.hidden_head)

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
        head: HiddenHead,
        branch: str | None = None,
        move_spare: Callable[[Worktree], bool] | None = None,
        *,
        detached: bool = False,
    ) -> None:
        create_worktree(
            self.spec.repository,
            self.path,
            branch,
            head.commit,
            shown=head.shown,
            detached=detached,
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


def tip_of(job: JobRecord) -> str:
    """Return the commit at which the job's branch belongs."""
    return branch_tip(job.repository, job.lineage)


def stays_detached(job: JobRecord) -> bool:
    """Return whether the worktree has uncommitted work of the user's, which a commit could add."""
    lineage = job.lineage
    return bool(job.capture or lineage.holds_uncommitted or (job.reviews and lineage.overlay))


def pins_of(job: JobRecord) -> Pins:
    return Pins(job.repository, job.id)


def pin(job: JobRecord, *extra_objects: str) -> None:
    """Keep the job's commits through `git gc`, whatever becomes of its branch."""
    lineage, captured = job.lineage, job.capture.snapshot if job.capture else None
    commits = (lineage.base, lineage.head, lineage.overlay, captured, job.run.head_commit)
    pins_of(job).add(*filter(None, commits), job.seen_tip or lineage.head, *extra_objects)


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
        Pins(repository, job_id).drop()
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
        """True if a folder at the worktree's path belongs to the job."""
        return self.job.has_worktree or self.job.run.makes_worktree

    @property
    def shows_uncommitted(self) -> bool:
        return stays_detached(self.job) or super().shows_uncommitted

    @property
    def saved(self) -> Path:
        return side_folders(self.job.worktree_root, self.job.id)[1]

    @property
    def saved_home(self) -> Path:
        """Where `written_to_home` goes. An undo may have given the job another layer since."""
        return self.saved / f"home-{self.job.touched_at:%Y%m%d%H%M%S%f}" / "files"

    def written_to_home(self) -> list[str]:
        """Return the files in the layer over the home that are not setup's or a tool's."""
        layer, mark = self.files.home_layer, stamp(self._ready_mark)
        if not mark or layer.resolve() != layer:  # without mounts, a job could leave a link there
            return []

        def is_tools(path: str) -> bool:
            return path.startswith(".") or path == "go" or is_cache(layer, path)

        return sorted(
            path
            for path, entry in walk(layer, skip=is_tools)
            if not (isinstance(entry, OSError) or is_tools(path))
            and entry.is_file(follow_symlinks=False)
            and entry.stat().st_ctime_ns >= mark[3]
        )

    @cached_property
    def included(self) -> frozenset[str]:
        """The copied files, which enter no commit, except any that the base has since gained."""
        return frozenset(self.copied).difference(
            paths_in(self.job.repository, self.job.lineage.base, self.copied)
        )

    def look(self, *, rescue: bool = False) -> WorkspaceContent:
        """Read the worktree and branch. `rescue` sets aside nested repositories' git data."""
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
        """Take in what a command did in its private git directory. `job` gets the warnings."""
        if not self.private_git.exists():
            return
        try:
            commits = close_private_git(self.worktree, self.private_git, self.confinement)
        except GitError as error:
            if not job.repository.exists or os.strerror(errno.ENOSPC) in error.reason:
                raise  # the next look tries again
            place = self.files.rescued / f"git-{os.urandom(3).hex()}"
            abandon_private_git(self.worktree, self.private_git, place)
            fault = f"Git refused the job's commits, so only its files count: {error.reason[:300]}"
            return note_elsewhere(job, f"{fault}\nThe commits are in {place}.")
        fetched = {name: commits.pop(name) for name in list(commits) if name.startswith("remotes/")}
        repository, prefix = job.repository, pins_of(job).prefix
        refs = {prefix + name: committed_part(repository, each) for name, each in fetched.items()}
        repository.set_refs(refs)
        if hidden := self.worktree.hidden_head:
            pin(job, hidden.commit)
        pin_and_warn(job, commits)

    def with_hidden(self, job: JobRecord, tip: str) -> str:
        """Return the real HEAD, `tip`, joined with the job's commits that no ref may lead to."""
        head = self.worktree.hidden_head
        if not head and job.lineage.holds_uncommitted:
            head = HiddenHead(job.seen_tip or tip_of(job), job.lineage.head)
        return with_hidden(job.repository, tip, head) if head else tip

    @property
    def separator(self) -> Separator:
        job = self.job
        captured = (job.capture.head, job.capture.snapshot) if job.capture else None
        target = Upstream(job.target, f"{pins_of(job).prefix}remotes/") if job.target else None
        return Separator(job.repository, target, captured, self.included)

    def mark_ready(self) -> None:
        """Record that all in the worktree so far came from a checkout, a copy or setup."""
        self._ready_mark.touch(0o600)

    def reproducible(self, gathered: WorktreeSnapshot) -> Reproducible:
        """Return how to tell which of the worktree's files can be had again."""
        job, mark = self.job, stamp(self._ready_mark)
        installed = [each for each in gathered.ignored if each[-1] == "/"]
        return Reproducible(
            made_ns=(self.worktree.git_dir / "commondir").stat().st_mtime_ns,
            ready_ns=mark[3] if mark else 0,
            common_dir=str(job.common_dir),
            tree=gathered.tree,
            installed=[each for each in installed if is_cache(job.worktree, each)],
            source=str(job.source) if job.source else None,
            copied=list(self.copied),
        )

    @property
    def _ready_mark(self) -> Path:
        return self.files.root / "ready"
