"""Noticing that an unconfined job may have reached outside its worktree."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sandbox.git.client import GitError
from sandbox.git.registry import read_line, source_git_dir
from sandbox.git.repository import Checkout, Repository


def fingerprint(repository: Repository, source: Path | None) -> dict[str, str]:
    """Return a digest of each thing that a job should leave alone, keyed by its name in prose."""
    common_dir = repository.common_dir
    git_dir = source_git_dir(repository, source)
    configs = (common_dir / "config", git_dir / "config.worktree", common_dir / "info/exclude")
    stash = repository.git.text(
        "rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--"
    )
    found = {
        "git's config": _digest(read_line(path) or "" for path in configs),
        "git's hooks": _digest(map(_stamp, sorted(common_dir.glob("hooks/*")))),
        "the stash": _digest([stash]),
    }
    if source:
        checkout = Checkout(repository, git_dir, source, "", None, None)
        found["the main checkout"] = _digest(_state_of(checkout, source))
    return found


def _state_of(checkout: Checkout, root: Path) -> list[str]:
    """Describe the branch and uncommitted files, but not the commit, which any merge moves."""
    options = ("--porcelain", "-z", "--no-renames", "-unormal", "--ignore-submodules=dirty")
    try:
        lines = checkout.git.fields("status", *options)
        head = checkout.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
    except GitError as error:
        return [error.reason]
    return [head, *(line[:3] + _stamp(root / line[3:]) for line in lines)]


def _stamp(path: Path) -> str:
    with suppress(OSError):
        found = path.lstat()
        return f"{path} {found.st_mode} {found.st_size} {found.st_mtime_ns}"
    return str(path)


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()
