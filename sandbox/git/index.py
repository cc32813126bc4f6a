"""Reading and changing an index without a look at any file.

Git runs clean filters whenever it writes an index, to recheck the files that are as new as the
index itself. So these edits run in an empty folder, where no filter can run, and the index then
gets its old time back, which leaves that recheck to the next reader.
"""

import os
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from sandbox.git.changes import GITLINK
from sandbox.git.client import Git, GitError
from sandbox.git.repository import Checkout, Repository

INDEX_OPTIONS = (
    *("-c", "core.splitIndex=false"),  # a copy must stand alone
    *("-c", "core.ignoreStat=false"),  # or git takes every file that it writes as unchanged
    *("-c", "core.safecrlf=false"),
)
_LOCK_SECONDS = 1
_GITLINK_MODE_BYTES = int(GITLINK, 8).to_bytes(4)


class IndexEntry(NamedTuple):
    """A line of an index. Mode "0" removes the path."""

    mode: str
    object: str
    path: str
    stage: str = "0"


def nul_terminated(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def removals(paths: Iterable[str], any_id: str) -> list[IndexEntry]:
    return [IndexEntry("0", "0" * len(any_id), path) for path in paths]


def set_entries(git: Git, entries: Iterable[IndexEntry]) -> None:
    lines = [f"{each.mode} {each.object} {each.stage}\t{each.path}" for each in entries]
    if lines:
        git.run("update-index", "-z", "--index-info", stdin=nul_terminated(lines))


def parse_entry(line: str) -> IndexEntry:
    """Parse a line of `git ls-files --stage`."""
    facts, _, path = line.partition("\t")
    mode, object_id, stage = facts.split(" ")
    return IndexEntry(mode, object_id, path, stage)


def list_gitlinks(git: Git, git_dir: Path, index: Path) -> dict[str, str]:
    """Return each submodule's commit by path. Git is run only if the index may have one."""
    if not index.exists():
        return {}
    if _GITLINK_MODE_BYTES not in index.read_bytes() and not any(git_dir.glob("sharedindex.*")):
        return {}
    lines = git.fields("ls-files", "-z", "--stage")
    entries = [parse_entry(line) for line in lines if line.startswith(GITLINK)]
    return {entry.path: entry.object for entry in entries}


def count_entries(git_dir: Path) -> int:
    """Estimate how many files a checkout tracks, from the headers of its index."""
    counts = [0]
    for path in (git_dir / "index", *git_dir.glob("sharedindex.*")):
        with suppress(OSError), path.open("rb") as file:
            counts.append(int.from_bytes(file.read(12)[8:]))
    return max(counts)


def open_plain(path: Path) -> BufferedReader | None:
    """Open a file that a confined command wrote, unless it is missing, a link or a pipe."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        if path.is_file() and not path.is_symlink():
            raise
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def copy_index(source: Path, destination: Path) -> None:
    """Copy an index with its mtime, without which git misses an edit in the same second."""
    if file := open_plain(source):
        with file, destination.open("wb") as copy:
            shutil.copyfileobj(file, copy)
            written = os.fstat(file.fileno()).st_mtime_ns
        os.utime(destination, ns=(written, written))


@contextmanager
def _git_in_empty_folder(git_dir: Path) -> Iterator[tuple[Git, Path]]:
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as name:
        empty, index = Path(name, "empty"), Path(name, "index")
        empty.mkdir()
        options = (f"--git-dir={git_dir}", f"--work-tree={empty}", *INDEX_OPTIONS)
        yield Git(empty, options, {"GIT_INDEX_FILE": str(index)}), index


@contextmanager
def editing_index(
    checkout: Checkout, when_locked: Callable[[], None] = lambda: None
) -> Iterator[Git]:
    """Yield a git whose changes to the index take effect together when the block ends.

    `when_locked` runs just before that, while nobody can stage or commit. If it raises, the index
    is left unchanged.
    """
    git_dir, root = checkout.git_dir, checkout.root or checkout.git_dir
    real, lock = git_dir / "index", git_dir / "index.lock"
    with _git_in_empty_folder(git_dir) as (git, index):
        copy_index(real, index)
        written = index.stat().st_mtime_ns if index.exists() else None
        yield git
        if written is not None:
            os.utime(index, ns=(written, written))
        _take_lock(lock, root)
        try:
            when_locked()
            if index.exists():
                copy_index(index, lock)
                lock.replace(real)
            else:
                lock.unlink()
        except BaseException:
            lock.unlink(missing_ok=True)
            raise


def index_checksum(index: Path) -> int:
    return zlib.crc32(index.read_bytes()) if index.exists() else 0


def _take_lock(lock: Path, root: Path) -> None:
    """Take `index.lock`. After a short wait, break it unless a git is running in `root`."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        with suppress(FileExistsError):
            return lock.touch(exist_ok=False)
        if time.monotonic() < deadline:
            time.sleep(0.02)
        elif _git_runs_in(root):
            reason = f"another git command is running in {root}. Let it finish, then try again."
            raise GitError("update-index", reason)
        else:
            lock.unlink(missing_ok=True)


def _git_runs_in(root: Path) -> bool:
    import psutil  # slow to import, and seldom needed

    return any(
        each.info["name"] == "git" and Path(each.info["cwd"] or "/").is_relative_to(root.resolve())
        for each in psutil.process_iter(["name", "cwd"])
    )


def reset_index(
    checkout: Checkout, tree: str, when_locked: Callable[[], None] = lambda: None
) -> None:
    with editing_index(checkout, when_locked) as git:
        # Unlike `read-tree`, this marks new entries outside a sparse checkout as absent.
        git.run("reset", "--quiet", "--no-refresh", tree, "--", ".")


def edit_tree(repository: Repository, tree: str, entries: Iterable[IndexEntry]) -> str:
    with _git_in_empty_folder(repository.common_dir) as (git, _):
        git.run("read-tree", "--no-sparse-checkout", tree)
        set_entries(git, entries)
        return git.text("write-tree")
