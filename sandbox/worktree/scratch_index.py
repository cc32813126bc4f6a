"""Running our own git on files that someone else wrote.

Git runs filters on the files that it reads and writes, and a filter may be a script in the
worktree. So for a confined job it runs confined too, and can't write to the repository: new
objects go to a folder of their own, and come in as a pack that is checked on the way.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sandbox.confinement.back_ends import confine
from sandbox.confinement.policy import Policy
from sandbox.git.client import Git, GitError
from sandbox.git.index import INDEX_OPTIONS, copy_index, open_plain
from sandbox.git.lfs import lfs_file, lfs_storage
from sandbox.git.registry import read_line
from sandbox.git.repository import Checkout, Repository

_LFS_OBJECT = re.compile(r"[0-9a-f]{64}")
_MOST_ALTERNATE_DEPTH = 6  # git's own limit


@dataclass(frozen=True)
class ScratchIndex:
    """A git that acts on the files in `root`, with a temporary index."""

    repository: Repository
    git_dir: Path
    root: Path
    git: Git
    folder: Path
    index: Path
    copied_at: float

    def forked(self) -> "ScratchIndex":
        index = self.index.with_suffix(".fork")
        copy_index(self.index, index)
        return replace(self, git=self.git.with_env(GIT_INDEX_FILE=str(index)), index=index)

    def keep(self, objects: Sequence[str], known: str | None) -> None:
        """Import these trees or commits if git wrote elsewhere. The repository has `known`."""
        is_private = (
            self.git_dir != self.repository.common_dir and (self.git_dir / "objects").exists()
        )
        if self.git.wrapper or is_private:
            import_objects(self.git, self.repository, objects, [known] if known else [])
            import_lfs(self.folder, self.repository)


def object_folders(repository: Repository) -> list[Path]:
    """Return the repository's object folder, its alternates, and the LFS folder beside each."""
    found, level = [], [repository.common_dir / "objects"]
    for _ in range(_MOST_ALTERNATE_DEPTH):
        found += level
        level = [
            (folder / line).resolve()
            for folder in level
            for line in (read_line(folder / "info/alternates") or "").splitlines()
            if line and not line.startswith("#")
        ]
    return [*found, *(folder.parent / "lfs" for folder in found)]


def borrow_objects(git_dir: Path, *lenders: Path) -> None:
    """Make the lenders alternates of `git_dir`. A path may be relative to its `objects`."""
    (git_dir / "objects/info").mkdir(parents=True, exist_ok=True)
    folders = [lender / "objects" for lender in dict.fromkeys(lenders)]
    lines = "".join(f"{each}\n" for each in folders if (git_dir / "objects" / each).is_dir())
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(lines))


def confined(git: Git, confinement: Policy | None) -> Git:
    if not confinement:
        return git
    wrapper = tuple(confine(confinement, [], git.directory))
    return replace(git, wrapper=wrapper).with_env(TMPDIR="/tmp")


@contextmanager
def scratch_index(
    checkout: Checkout, confinement: Policy | None, *, with_index: bool = True
) -> Iterator[ScratchIndex]:
    """Yield a scratch index that starts as a copy of the checkout's, or else empty."""
    assert checkout.root
    repository = checkout.repository
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as name:
        folder = Path(name).resolve()
        copied_at = time.time()
        if with_index:
            copy_index(checkout.git_dir / "index", folder / "index")
        git = checkout.git.with_options(*INDEX_OPTIONS)
        git = git.with_env(GIT_INDEX_FILE=str(folder / "index"))
        if confinement:
            borrow_objects(folder, repository.common_dir, checkout.git_dir)
            git = git.with_env(GIT_OBJECT_DIRECTORY=str(folder / "objects"))
            git = git.with_options("-c", f"lfs.storage={folder / 'lfs'}")
            readable = [checkout.git_dir, repository.common_dir, *object_folders(repository)]
            git = confined(git, confinement.plus(writable=[folder], readable=readable))
        yield ScratchIndex(
            repository, checkout.git_dir, checkout.root, git, folder, folder / "index", copied_at
        )


def import_objects(
    git: Git, repository: Repository, wanted: Sequence[str], known: Sequence[str], *options: str
) -> None:
    """Copy from a confined `git` all that `wanted` needs, checking each object and its links."""
    request = "".join([*(f"{each}\n" for each in wanted), *(f"^{each}\n" for each in known)])
    packing = ("--quiet", "--revs", *options, "--stdout", "--window=0", "--compression=0")
    with (
        git.with_options("-c", "pack.useBitmaps=false").start("pack-objects", *packing) as sender,
        repository.git.start("unpack-objects", "-q", "--strict") as receiver,
    ):
        assert sender.stdin and sender.stdout and receiver.stdin
        with suppress(BrokenPipeError), sender.stdin:
            sender.stdin.write(request.encode())
        with suppress(BrokenPipeError), receiver.stdin:
            shutil.copyfileobj(sender.stdout, receiver.stdin)
        sender.stdout.close()
        faults = [
            process.stderr.read().decode(errors="replace").strip()[-1000:]
            for process in (sender, receiver)
            if process.stderr
        ]
        if sender.wait() or receiver.wait():
            raise GitError("unpack-objects", "\n".join(faults).strip())


def import_lfs(git_dir: Path, repository: Repository) -> None:
    """Copy the LFS objects that a confined git stored, if their hashes match their names."""
    paths = [path for path in git_dir.glob("lfs/objects/*/*/*") if _LFS_OBJECT.fullmatch(path.name)]
    if not paths:
        return
    storage = lfs_storage(repository)
    for path in paths:
        name = path.name
        destination = lfs_file(storage, name)
        if destination.exists() or not (file := open_plain(path)):
            continue
        with file:
            if hashlib.file_digest(file, "sha256").hexdigest() != name:
                continue
            file.seek(0)
            destination.parent.mkdir(parents=True, exist_ok=True)
            partial = destination.with_suffix(f".{os.urandom(4).hex()}")
            with partial.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            partial.replace(destination)
