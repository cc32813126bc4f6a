"""Copying the ignored files that `.worktreeinclude` lists into a new worktree."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from sandbox.confinement.programs.kernel import call
from sandbox.git.client import Git
from sandbox.git.index import nul_terminated
from sandbox.git.registry import Worktree, source_git_dir
from sandbox.git.repository import Checkout, Repository

_LARGEST_READ, _MOST_READ = 1 << 16, 200
_FICLONE = 0x40049409


def list_included(source: Path, repository: Repository) -> list[PurePosixPath]:
    """Return the ignored files that `.worktreeinclude` lists, or that tracked hooks need."""
    patterns = source / ".worktreeinclude"
    may_have_hooks = b"hookspath" in (repository.common_dir / "config").read_bytes().lower()
    if not (patterns.is_file() or may_have_hooks):
        return []
    git = Checkout(repository, source_git_dir(repository, source), source, "", None, None).git
    listed = _beside_tracked_hooks(git) if may_have_hooks else []
    if patterns.is_file():
        options = ("--others", "--ignored", f"--exclude-from={patterns}")
        listed = list(dict.fromkeys([*listed, *git.fields("ls-files", "-z", *options)]))
    # The "./" keeps a name that starts with a colon from being read as a pathspec.
    files = nul_terminated(f"./{path}" for path in listed if not path.endswith("/"))
    ignored = git.fields("check-ignore", "-z", "--stdin", "--no-index", stdin=files, ok=(0, 1))

    return list(map(PurePosixPath, ignored))


def _beside_tracked_hooks(git: Git) -> list[str]:
    """Return the untracked files beside tracked hooks, such as the `.husky/_` that husky needs."""
    *_, named = "", *git.fields("config", "-z", "--local", "core.hooksPath", ok=(0, 1))
    folder = os.path.normpath(named)
    if os.path.isabs(folder) or folder.split("/")[0] in (".", ".."):
        return []
    files = git.with_options("--literal-pathspecs")
    is_tracked = files.fields("ls-files", "-z", "--", folder)
    return files.fields("ls-files", "-z", "--others", "--", folder) if is_tracked else []


def included_digest(source: Path, repository: Repository) -> str:
    """Return a hash that changes when an included file does."""
    digest = hashlib.sha256()
    paths = list_included(source, repository)
    for path in paths:
        with suppress(FileNotFoundError):
            found, link = (source / path).lstat(), (source / path).is_symlink()
            if link or found.st_size > _LARGEST_READ or len(paths) > _MOST_READ:
                facts = repr((found.st_ino, found.st_size, found.st_ctime_ns)).encode()
            else:
                facts = (source / path).read_bytes()
            digest.update(os.fsencode(f"{path}\0{found.st_mode}\0{len(facts)}\0") + facts)
    return digest.hexdigest()


def copy_included(source: Path, worktree: Worktree) -> list[str]:
    """Copy the included files that the worktree lacks, and return their names."""
    copied = []
    made: set[PurePosixPath] = set()
    for path in list_included(source, worktree.repository):
        folders = path.parents[-2::-1]
        if _make_room(worktree.path, folders, made) and not os.path.lexists(worktree.path / path):
            with suppress(FileNotFoundError):  # deleted since it was listed
                _copy(source, path, worktree.path / path)
                copied.append(str(path))
    return copied


def _make_room(root: Path, folders: Sequence[PurePosixPath], made: set[PurePosixPath]) -> bool:
    """Make the folders, outermost first. A link or file in the way could lead outside."""
    for folder in folders:
        if folder in made:
            continue
        place = root / folder
        if not os.path.lexists(place):
            place.mkdir()
            made.add(folder)
        elif place.is_symlink() or not place.is_dir():
            return False
    return True


def _copy(source: Path, path: PurePosixPath, destination: Path) -> None:
    original = source / path
    if original.is_symlink():
        target = original.readlink()
        reached = Path(os.path.normpath(original.parent / target))
        # One that leaves the checkout must still reach its file from the new place.
        destination.symlink_to(target if reached.is_relative_to(source) else reached)
        return
    if not _clone(original, destination):
        with original.open("rb") as reader, destination.open("wb") as writer:
            shutil.copyfileobj(reader, writer)
    shutil.copystat(original, destination)


def _clone(original: Path, destination: Path) -> bool:
    """Share the blocks, where the file system can. `destination` must not exist."""
    with suppress(OSError):
        if sys.platform == "darwin":
            call("clonefile", str(original), str(destination), 0)
        else:
            with original.open("rb") as reader, destination.open("xb") as writer:
                fcntl.ioctl(writer, _FICLONE, reader.fileno())
        return True
    return False
