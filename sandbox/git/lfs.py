"""Where Git LFS keeps the contents that pointer files stand for."""

import re
from collections.abc import Sequence
from pathlib import Path

from sandbox.git.repository import Repository

POINTER_BYTES = 1024  # the most that the format allows
_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})\r?\nsize \d", re.MULTILINE)


def lfs_file(storage: Path, name: str) -> Path:
    return storage / "objects" / name[:2] / name[2:4] / name


def lfs_storage(repository: Repository) -> Path:
    named = repository.git.text("config", "lfs.storage", ok=(0, 1))
    return repository.common_dir / (named or "lfs")


def pointed_at(repository: Repository, data: bytes) -> list[Path]:
    """Return the files that the pointers in `data` name, as far as the repository has them."""
    if not (names := sorted({each.decode() for each in _POINTER.findall(data)})):
        return []
    storage = lfs_storage(repository)
    return [path for name in names if (path := lfs_file(storage, name)).is_file()]


def new_lfs_files(repository: Repository, revisions: Sequence[str]) -> list[Path]:
    """Return the files for the pointers that `git rev-list --objects` finds for `revisions`."""
    if not lfs_storage(repository).is_dir():
        return []
    options = ("--objects", "--no-object-names", f"--filter=blob:limit={POINTER_BYTES}")
    small = repository.git.run("rev-list", *options, *revisions, "--").stdout
    return pointed_at(repository, repository.git.run("cat-file", "--batch", stdin=small).stdout)
