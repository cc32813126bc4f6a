"""Turning a checkout's files into a tree, as `git add -A` would, in one pass over them."""

import errno
import hashlib
import os
import re
import stat
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from sandbox.git.changes import GITLINK
from sandbox.git.client import GitError
from sandbox.git.index import IndexEntry, nul_terminated, removals, set_entries
from sandbox.system.paths import is_disk_full, parents_of
from sandbox.worktree.scratch_index import ScratchIndex

LARGEST_NEW_FILE_BYTES = 100 << 20
_MOST_ARGUMENTS = 50
_FLAGGED = re.compile(rb"\0([hsS]) ([^\0]+)")
_without_flags: deque[bytes] = deque(maxlen=256)  # indexes, which a review reads several times
_CLOCK_LAG_SECONDS = 0.05  # files are stamped by a coarser clock


@dataclass
class GitStatus:
    """The parsed output of `git status`. `changed` has the index entries of the edited files."""

    head: str | None = None
    branch: str | None = None
    has_staged: bool = False
    changed: list[IndexEntry] = field(default_factory=list)
    deleted: list[IndexEntry] = field(default_factory=list)
    unmerged: list[IndexEntry] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)
    repositories: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    dirty_submodules: list[str] = field(default_factory=list)
    is_partial: bool = False  # git could not read some folder or file


def clear_skip_flags(scratch: ScratchIndex, *, is_private: bool) -> bool:
    """Clear assume-unchanged and skip-worktree, and return whether any flag was cleared.

    Files that a sparse checkout leaves out keep their flag.
    """
    is_whole = scratch.index.exists() and not any(scratch.git_dir.glob("sharedindex.*"))
    digest = hashlib.sha256(scratch.index.read_bytes()).digest() if is_whole else b""
    if digest in _without_flags:
        return False
    # It reads no file, so it needs confinement only in a git directory that a job has written.
    git = scratch.git if is_private else replace(scratch.git, wrapper=())
    listing = git.run("ls-files", "-v", "-z").stdout
    flagged = {os.fsdecode(path): tag for tag, path in _FLAGGED.findall(b"\0" + listing)}
    if digest and not flagged:
        _without_flags.append(digest)
    is_sparse = (scratch.git_dir / "info/sparse-checkout").exists()
    paths = [
        path
        for path, tag in flagged.items()
        if tag == b"h" or not is_sparse or _stat(scratch, path)
    ]
    if not paths:
        return False
    written = scratch.index.stat().st_mtime_ns
    for option in ("--no-assume-unchanged", "--no-skip-worktree"):
        _clear_index_time(scratch)
        scratch.git.run("update-index", option, "-z", "--stdin", stdin=nul_terminated(paths))
    os.utime(scratch.index, ns=(written, written))
    return True


def read_status(scratch: ScratchIndex, *options: str) -> GitStatus:
    status = GitStatus()
    fixed = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uall")
    output = scratch.git.run("status", *fixed, *options)
    status.is_partial = bool(output.stderr)
    for line in os.fsdecode(output.stdout).split("\0")[:-1]:
        kind, _, rest = line.partition(" ")
        if kind == "#":
            name, _, value = rest.partition(" ")
            if name == "branch.oid" and value != "(initial)":
                status.head = value
            elif name == "branch.head" and value != "(detached)":
                status.branch = value
        elif kind == "!":
            status.ignored.append(rest)
        elif kind == "?" and rest.endswith("/"):
            status.repositories.append(rest.removesuffix("/"))
        elif kind == "?":
            status.untracked.append(rest)
        elif kind == "u":
            *_, mode_on_disk, _, ours, _, path = rest.split(" ", 9)
            status.unmerged.append(IndexEntry(mode_on_disk, ours, path))
        else:
            states, submodule, _, mode, _, _, object_id, path = rest.split(" ", 7)
            staged, unstaged = states[0], states[1]
            status.has_staged |= staged != "."
            if submodule[2:] != "..":
                status.dirty_submodules.append(path)
            if unstaged == "A":  # only an intent to add, which no tree holds
                status.untracked.append(path)
            elif unstaged != ".":
                entries = status.deleted if unstaged == "D" else status.changed
                entries.append(IndexEntry(mode, object_id, path))
    return status


def add_case_renames(scratch: ScratchIndex, status: GitStatus) -> None:
    """Add the files whose path changed only in case, which git misses on a disk that ignores it."""
    if not os.path.lexists(scratch.root / ".GIT"):
        return
    rows = (line.split("\t", 1) for line in scratch.git.fields("ls-files", "-z", "--stage"))
    entries = {path: IndexEntry(facts[:6], facts.split()[1], path) for facts, path in rows}
    known = {each for path in entries for each in (path, *parents_of(path))}

    @cache
    def names_in(folder: str) -> dict[str, str]:
        with suppress(OSError):
            return {name.lower(): name for name in os.listdir(scratch.root / folder)}
        return {}

    @cache
    def on_disk(path: str) -> str:
        folder, _, name = path.rpartition("/")
        place = folder and on_disk(folder)
        found = names_in(place).get(name.lower(), name)
        # An index with both docs/ and Docs/ has one folder on this disk, and nobody renamed it.
        is_twin = os.path.join(folder, found) in known
        return os.path.join(place, name if is_twin else found)

    gone = {entry.path for entry in status.deleted}
    for path, entry in entries.items():
        if path not in gone and entry.mode != GITLINK and (new := on_disk(path)) != path:
            status.deleted.append(entry)
            status.untracked.append(new)
            gone.add(path)
    status.changed = [entry for entry in status.changed if entry.path not in gone]


def too_large(scratch: ScratchIndex, paths: list[str]) -> list[str]:
    return [
        path
        for path in paths
        if (found := _stat(scratch, path))
        and stat.S_ISREG(found.st_mode)
        and found.st_size > LARGEST_NEW_FILE_BYTES
    ]


def unreadable(scratch: ScratchIndex, paths: list[str]) -> list[str]:
    def is_closed(place: str) -> bool:
        try:
            return not (os.access(place, os.R_OK) or stat.S_ISLNK(os.lstat(place).st_mode))
        except OSError as error:
            return isinstance(error, PermissionError)

    return [path for path in paths if is_closed(os.path.join(scratch.root, path))]


def _racily_clean(scratch: ScratchIndex, status: GitStatus) -> list[IndexEntry]:
    """Return the changed files that may still have their old size and time."""
    second = int(scratch.index.stat().st_mtime) if status.changed else 0
    return [
        entry
        for entry in status.changed
        if (found := _stat(scratch, entry.path))
        and int(min(found.st_mtime, found.st_ctime)) <= second
    ]


def advance_index_time(scratch: ScratchIndex, status: GitStatus) -> None:
    """Date the real index to when it was copied, if `status` has shown that to be safe.

    Git reads every file that is as new as the index, which after a checkout is most of them.
    """
    trusted = scratch.copied_at - _CLOCK_LAG_SECONDS
    is_later = scratch.index.exists() and int(trusted) > int(scratch.index.stat().st_mtime)
    if is_later and not _racily_clean(scratch, status):
        os.utime(scratch.git_dir / "index", (trusted, trusted))


def stage(scratch: ScratchIndex, status: GitStatus, new: list[str]) -> list[str]:
    """Bring the scratch index up to date with `status`; return those of `new` that git refuses."""
    if is_disk_full(scratch.repository.common_dir):  # git would take the last room, and still fail
        raise GitError("add", os.strerror(errno.ENOSPC))
    gone = [*status.deleted, *(each for each in status.unmerged if not int(each.mode))]
    entries = [each for entry in gone for each in removals([entry.path], entry.object)]
    entries += _racily_clean(scratch, status)  # set again, they lose their size and time
    _clear_index_time(scratch)
    arguments = ["--add", "--remove", "--replace"]
    if gone or len(entries) > _MOST_ARGUMENTS:
        set_entries(scratch.git, entries)
    else:  # the same in one process
        for entry in entries:
            arguments += ["--cacheinfo", f"{entry.mode},{entry.object},{entry.path}"]
    present = [*status.changed, *(each for each in status.unmerged if int(each.mode))]
    paths = nul_terminated([*(entry.path for entry in present), *new])
    if not paths:
        return []
    output = scratch.git.run("update-index", *arguments, "-z", "--stdin", stdin=paths)
    complaints = os.fsdecode(output.stderr)
    if "Ignoring path" not in complaints:
        return []
    return [path for path in new if f"Ignoring path {path}\n" in complaints]


def write_tree(scratch: ScratchIndex) -> str:
    _clear_index_time(scratch)
    return scratch.git.text("write-tree")


def _clear_index_time(scratch: ScratchIndex) -> None:
    """Keep git from reading the newest files again when it writes the index."""
    if scratch.index.exists():
        os.utime(scratch.index, (0, 0))


def _stat(scratch: ScratchIndex, path: str) -> os.stat_result | None:
    try:
        return os.lstat(os.path.join(scratch.root, path))
    except OSError:
        return None
