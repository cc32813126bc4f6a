"""The difference between two commits: as a list of files, and as a patch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from sandbox.git.client import GitError
from sandbox.git.repository import Repository

ABSENT, SYMLINK, GITLINK = "000000", "120000", "160000"

_KINDS = {"A": "added", "D": "deleted", "M": "modified", "R": "renamed", "T": "type_changed"}
# Plumbing ignores most of the user's diff settings; these are the ones that it reads.
_SETTINGS = ("-c", "core.quotePath=true", "-c", "diff.suppressBlankEmpty=false")
_OPTIONS = ("-r", "-M", "-l1000", "--ignore-submodules=none", "--no-ext-diff", "--no-textconv")


@dataclass(frozen=True)
class Change:
    """A changed file. `mode` and `blob` are its new ones, and `old_path` is set for a rename."""

    path: str
    old_path: str | None
    change: str
    insertions: int
    deletions: int
    binary: bool
    mode: str
    blob: str
    old_blob: str

    @property
    def paths(self) -> list[str]:
        return [self.old_path, self.path] if self.old_path else [self.path]


def list_changes(repository: Repository, base: str, head: str) -> list[Change]:
    """Return the files that differ between two commits, in the order of the patch."""
    fields = iter(
        repository.git.fields("diff-tree", *_OPTIONS, "-z", "--raw", "--numstat", base, head)
    )
    # All the raw entries come first, then their counts in the same order.
    entries, counts = [], []
    for field in fields:
        if field.startswith(":"):
            _, mode, old_blob, blob, status = field.split(" ")
            old_path = next(fields) if status[0] == "R" else None
            entries.append((next(fields), old_path, _KINDS[status[0]], (mode, blob, old_blob)))
        else:
            added, removed, path = field.split("\t", 2)
            counts.append((added, removed))
            if not path:  # a rename: its two names follow
                next(fields), next(fields)
    changes = []
    for (path, old_path, kind, content), (added, removed) in zip(entries, counts, strict=True):
        binary = added == "-"
        insertions, deletions = (0, 0) if binary else (int(added), int(removed))
        changes.append(Change(path, old_path, kind, insertions, deletions, binary, *content))
    return changes


@contextmanager
def open_patch(
    repository: Repository,
    base: str,
    head: str,
    *,
    context_lines: int = 3,
    settings: Sequence[str] = (),
) -> Iterator[IO[bytes]]:
    """Open the patch as a stream, which need not be read to its end. Names are quoted ASCII."""
    git = repository.git.with_options(*_SETTINGS, *settings)
    with git.start("diff-tree", *_OPTIONS, "-p", f"-U{context_lines}", base, head) as process:
        assert process.stdout and process.stderr
        yield process.stdout
        if not process.stdout.read(1) and process.wait() != 0:
            raise GitError("diff-tree", process.stderr.read().decode(errors="replace").strip())
