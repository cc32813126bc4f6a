"""A removed worktree: its folder under another name, less the files that can be had again.

files      the folder
modules    the git directories of its submodules
record     all of git's record of it, if it could not be read
reflog     where its HEAD has been, if anybody but us has moved it
plan       what may be deleted, until that is done
"""

import filecmp
import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandbox.git.client import Git, GitError
from sandbox.git.registry import Worktree, point_at, read_line, register, unregister
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import locked
from sandbox.system.paths import parents_of, walk, write_atomically
from sandbox.worktree.gather import WorktreeSnapshot
from sandbox.worktree.rescue import copy_git_dir
from sandbox.worktree.write_files import WorktreeChanged

_PAUSE_NS = 200_000_000


class Reproducible(NamedTuple):
    """Where a worktree's files can be had again, if nobody has written them since `ready_ns`.

    `made_ns` is when the worktree was begun, so an older file was moved in from elsewhere.
    A checkout of `tree` gives its files, setup the `installed` folders, and `source` the `copied`.
    """

    made_ns: int
    ready_ns: int
    common_dir: str
    tree: str
    installed: list[str]
    source: str | None
    copied: list[str]

    def find(self, root: Path) -> dict[str, int]:
        """Return those files below `root`, with the bytes that each takes up."""
        found = {
            path: entry.stat(follow_symlinks=False)
            for path, entry in walk(root)
            if not (isinstance(entry, OSError) or entry.is_dir(follow_symlinks=False))
        }
        # No program can set a change time back.
        times = range(self.made_ns, self.ready_ns + 1)
        untouched = {path for path, each in found.items() if each.st_ctime_ns in times}
        git = Repository(Path(self.common_dir)).git
        paths = untouched.intersection(git.fields("ls-tree", "-r", "-z", "--name-only", self.tree))
        if self.source:
            paths.update(filecmp.cmpfiles(self.source, root, untouched & set(self.copied))[0])
        for top in self.installed:
            below = {path for path in found if path.startswith(top)}
            bytecode = {path for path in below if "/__pycache__/" in path and path.endswith(".pyc")}
            # Tools keep caches in hidden folders there. Any other change keeps the whole install.
            plain = {path for path in below - bytecode if not path.startswith(f"{top}.")}
            if plain <= untouched and not _was_patched(root, {p: found[p] for p in plain}):
                paths |= (below & untouched) | bytecode
        return {path: found[path].st_blocks * 512 for path in paths}


def _was_patched(root: Path, files: dict[str, os.stat_result]) -> bool:
    """Return whether somebody may have edited an install while setup still ran.

    No file says who wrote it. But an installer makes folders as it goes, and a person, after a
    pause, writes into those that are there.
    """
    writes = sorted((each.st_ctime_ns, path) for path, each in files.items())
    filled: dict[str, int] = {}  # when each folder first had an entry
    for time, path in writes:
        for folder in parents_of(path):
            if folder not in filled:
                filled[folder] = min(time, (root / folder).lstat().st_mtime_ns)
    bursts: list[list[tuple[int, str]]] = []
    for time, path in writes:
        if not bursts or time - bursts[-1][-1][0] > _PAUSE_NS:
            bursts.append([])
        bursts[-1].append((time, path))
    return any(
        all(filled[os.path.dirname(path)] < burst[0][0] - _PAUSE_NS for _, path in burst)
        for burst in bursts
    )


def saved_folder(root: Path) -> Path:
    """Return the folder that has, for each job, a folder of its removed worktrees."""
    return root / "_saved"


def save_reflog(worktree: Worktree, kept: Path) -> set[str]:
    """Write down the reflog of HEAD for `move_back`, and return its commits, which need a pin."""
    git_dir = worktree.git_dir
    # Our own entries give no reason. Reftable has no such file.
    if "\t" not in (read_line(git_dir / "logs/HEAD") or "\t"):
        return set()
    options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--")
    entries = Git.at(git_dir).run("log", *options, ok=(0, 128)).stdout.splitlines()[::-1]
    if not any(each.partition(b" ")[2] for each in entries):
        return set()
    with suppress(OSError):  # on a full disk, the pins must do
        write_atomically(_made(kept) / "reflog", b"\n".join(entries))
    return {each.split()[0].decode() for each in entries}


def autostash_of(worktree: Worktree) -> str | None:
    """Return the commit in which a half-done rebase has stashed uncommitted edits."""
    return next(map(read_line, worktree.git_dir.glob("rebase-*/autostash")), None)


def move_aside(
    worktree: Worktree, kept: Path, is_as_read: Callable[[], bool] | None = None
) -> None:
    """Rename a worktree into `kept`, and drop git's record of it.

    `is_as_read` says whether it is still what the caller has decided on. If it is not, it
    goes back, and `WorktreeChanged` is raised. Without that function, the whole record is saved.
    """
    git_dir = worktree.find_git_dir()
    if git_dir and not is_as_read:
        copy_git_dir(git_dir, _made(kept) / "record" / git_dir.name)
    elif git_dir and (git_dir / "modules").exists():
        copy_git_dir(git_dir / "modules", _made(kept) / "modules")
    if worktree.exists:
        worktree.path.chmod(worktree.path.stat().st_mode | stat.S_IRWXU)  # or it can't be moved
        worktree.path.rename(_made(kept) / "files")
        if is_as_read and not is_as_read() and not worktree.exists:
            (kept / "files").rename(worktree.path)
            delete_folder(kept)
            raise WorktreeChanged
    unregister(worktree)


def is_written_since(root: Path, read: WorktreeSnapshot) -> bool:
    """Return whether anything but an ignored file has changed since `root` was read."""
    ignored = {path.rstrip("/") for path in read.ignored}
    try:
        return root.stat().st_mtime_ns >= read.read_at_ns or any(
            isinstance(entry, OSError)
            or entry.stat(follow_symlinks=False).st_ctime_ns >= read.read_at_ns
            for path, entry in walk(root, skip=ignored.__contains__)
            if path not in ignored
        )
    except FileNotFoundError:
        return True


def _made(kept: Path) -> Path:
    for folder in (kept.parent.parent, kept.parent, kept):
        folder.mkdir(0o700, exist_ok=True)
    return kept


def plan_thinning(kept: Path, reproducible: Reproducible) -> None:
    with suppress(OSError):  # on a full disk, all of it stays
        write_atomically(kept / "plan", json.dumps(reproducible).encode())


def thin(kept: Path) -> int:
    """Delete the files that the plan says can be had again, and return their bytes."""
    root, sizes = kept / "files", {}
    # Whatever fails, more stays than has to.
    with suppress(OSError, GitError, ValueError), locked(kept.parent):
        sizes = Reproducible(*json.loads((kept / "plan").read_bytes())).find(root)
        for path in sizes:
            with suppress(OSError):
                os.unlink(root / path)
        for folder in sorted({each for path in sizes for each in parents_of(path)}, reverse=True):
            with suppress(OSError):
                (root / folder).rmdir()
        (kept / "plan").unlink()
        if os.listdir(root) == [".git"] and not (root / ".git").is_dir():
            delete_folder(root)
            kept.rmdir()
    return sum(sizes.values())


def thin_all(root: Path) -> None:
    for plan in list(saved_folder(root).glob("*/*/plan")):
        thin(plan.parent)


def move_back(worktree: Worktree, kept: Path, head: str | None, source: Path | None) -> None:
    """Rename a worktree back, and register it: at `head`, or else as its saved record says.

    What `thin` deleted is still missing afterwards. Safe to repeat after a crash.
    """
    repository, files = worktree.repository, kept / "files"
    worktree.path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with locked(_made(kept).parent):  # waits for `thin`
        (kept / "plan").unlink(missing_ok=True)
    if head and not worktree.find_git_dir():
        # Git registers only an empty folder, and nobody must find one in the worktree's place.
        unregister(empty := Worktree(repository, kept / "empty" / worktree.path.name))
        delete_folder(empty.path)
        register(empty, head, source)
        pointer = worktree.path.parent.resolve() / worktree.path.name / ".git"
        write_atomically(empty.git_dir / "gitdir", os.fsencode(f"{pointer}\n"))
    for record in kept.glob("record/*") if repository.exists else ():
        copy_git_dir(record, repository.common_dir / "worktrees" / record.name)
    if head and (kept / "modules").exists():
        copy_git_dir(kept / "modules", worktree.git_dir / "modules")
    if head and (reflog := kept / "reflog").exists():
        for entry in [*os.fsdecode(reflog.read_bytes()).split("\n"), f"{head} undo"]:
            commit, _, reason = entry.partition(" ")
            options = ("--no-deref", "-m", reason or "sidebranch", "HEAD", commit)
            Git.at(worktree.git_dir).run("update-ref", *options)
        reflog.unlink()
    if files.exists():
        files.rename(worktree.path)  # which fails, rather than replace a folder that holds anything
    if head:
        worktree.path.mkdir(exist_ok=True)
        point_at(worktree.path, worktree.git_dir)
