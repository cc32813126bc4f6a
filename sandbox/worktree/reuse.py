"""Bringing a worktree in which no person works back to the state of a new one."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sandbox.git.changes import GITLINK
from sandbox.git.client import Git
from sandbox.git.index import INDEX_OPTIONS, reset_index
from sandbox.git.registry import HiddenHead, Worktree, read_line, share_filter_keys, source_git_dir
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import walk
from sandbox.worktree.write_files import overwrite_files

_CHECKOUT_SETTINGS = r"^(core|filter|lfs|index|sparse|attr|extensions)\."
_CHECKOUT_FILES = (".gitattributes", ".lfsconfig", ".gitmodules")
_CHECKOUT_VARIABLES = ("GIT_LFS_SKIP_SMUDGE", "GIT_ATTR_NOSYSTEM", "GIT_ATTR_SOURCE")


@dataclass(frozen=True)
class CheckoutSettings:
    """The settings that decide what a checkout writes, apart from its commit."""

    digest: str
    filters: list[str]

    @classmethod
    def read(cls, repository: Repository, source: Path | None) -> "CheckoutSettings":
        git_dir = source_git_dir(repository, source)
        git = Git(git_dir, (f"--git-dir={git_dir}",))
        lines = git.fields("config", "-z", "--get-regexp", _CHECKOUT_SETTINGS, ok=(0, 1))
        config = {key: value for key, _, value in (line.partition("\n") for line in lines)}
        config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
        attributes = config.get("core.attributesfile", f"{config_home}/git/attributes")
        files = (
            Path(os.path.expanduser(attributes)),
            Path("/etc/gitattributes"),
            repository.common_dir / "info/attributes",
            git_dir / "info/sparse-checkout",
        )
        variables = [os.environ.get(name) for name in _CHECKOUT_VARIABLES]
        facts = json.dumps([lines, [read_line(path) for path in files], variables])
        drivers = {key[7:].rpartition(".")[0] for key in config if key.startswith("filter.")}
        return cls(hashlib.sha256(facts.encode()).hexdigest(), sorted(drivers - {"lfs", ""}))


def checks_out_alike(repository: Repository, old: str, new: str) -> bool:
    """Return whether two commits have the same attributes, LFS config and submodules."""
    if old == new:
        return True
    fields = repository.git.fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    return not any(
        GITLINK in header[1:].split(" ")[:2] or os.path.basename(path) in _CHECKOUT_FILES
        for header, path in zip(fields[::2], fields[1::2], strict=True)
    )


def check_out_again(
    worktree: Worktree, head: HiddenHead, settings: CheckoutSettings, files: str | None = None
) -> None:
    """Detach at `head`, and overwrite what differs. The `files` of another are left unstaged."""
    commit = head.commit
    share_filter_keys(worktree.repository, worktree.git_dir)
    # What a filter gives may change with no change of settings, so its files are written anew.
    if settings.filters:
        pathspecs = [f":(attr:filter={name})" for name in settings.filters]
        for path in worktree.git.fields("ls-files", "-z", "--", *pathspecs):
            (worktree.path / path).unlink(missing_ok=True)
    detach(worktree, head)
    overwrite_files(worktree, files or commit, in_parallel=not settings.filters)
    if files not in (None, commit):
        reset_index(worktree.checkout, commit)


def detach(worktree: Worktree, head: HiddenHead) -> None:
    """Detach HEAD, and move no branch."""
    if read_line(worktree.git_dir / "HEAD") != head.shown:
        worktree.git.run("update-ref", "--no-deref", "HEAD", head.shown)
    head.write(worktree.git_dir)


def refresh_index(worktree: Worktree) -> dict[str, int]:
    """Make git trust the index, and return the folders' times for `is_untouched`."""
    # Until the index is a second newer than the files, git has to read them all to trust it.
    time.sleep(1.05 - time.time() % 1)
    git = worktree.git.with_options(*INDEX_OPTIONS)
    git.run("update-index", "-q", "--refresh", "--force-write-index", ok=(0, 1))
    tops = (worktree.path, worktree.git_dir)
    return {each: os.stat(each).st_mtime_ns for top in tops for each, _, _ in os.walk(top)}


def is_untouched(folder_times: Mapping[str, int]) -> bool:
    """Return whether no file was added. The folders' times show that sooner than `git clean`."""
    try:
        return all(os.lstat(path).st_mtime_ns == made for path, made in folder_times.items())
    except OSError:
        return False


class Inventory(NamedTuple):
    folders: list[str]
    newest_ns: int
    digest: str
    size: int


def take_inventory(root: Path, tracked: Collection[str]) -> Inventory:
    """Record all below `root` except `tracked`, the files and folders that git can restore."""
    found = dict(_untracked(root, frozenset(tracked)))
    files = {path: each for path, each in found.items() if not stat.S_ISDIR(each.st_mode)}
    return Inventory(
        folders=sorted(found.keys() - files.keys()),
        newest_ns=max((each.st_ctime_ns for each in files.values()), default=0),
        digest=_digest(found),
        size=sum(each.st_blocks * 512 for each in found.values()),
    )


def reset_to_inventory(
    root: Path,
    inventory: Inventory,
    tracked: Collection[str],
    no_longer_tracked: Collection[str] = (),
) -> bool:
    """Delete what is neither tracked nor in the inventory, and return whether that is intact."""
    folders, gone, kept = set(inventory.folders), set(no_longer_tracked), {}
    for path, found in _untracked(root, frozenset(tracked)):
        if stat.S_ISDIR(found.st_mode) and path not in folders:
            delete_folder(root / path)
        elif stat.S_ISDIR(found.st_mode) or not (
            path in gone or found.st_ctime_ns > inventory.newest_ns
        ):
            kept[path] = found
        else:
            os.unlink(root / path)
    return _digest(kept) == inventory.digest


def _untracked(root: Path, tracked: frozenset[str]) -> Iterator[tuple[str, os.stat_result]]:
    for path, entry in walk(root):
        if isinstance(entry, OSError):
            raise entry
        if path not in tracked and path != ".git":
            yield path, entry.stat(follow_symlinks=False)


def _digest(found: dict[str, os.stat_result]) -> str:
    lines = (
        f"{path} {each.st_mode} {0 if stat.S_ISDIR(each.st_mode) else each.st_ctime_ns}"
        for path, each in found.items()
    )
    return hashlib.sha256(os.fsencode("\0".join(sorted(lines)))).hexdigest()
