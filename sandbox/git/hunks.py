"""Listing the hunks of a change, and taking one back."""

import re
from typing import NamedTuple

from sandbox.git.repository import Repository
from sandbox.git.three_way import read_file, with_contents, with_paths_from

_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Reversal(NamedTuple):
    """A hunk, as line indexes in each version. Without `old`, it is the whole file."""

    path: str
    new: range
    old: range | None = None

    @property
    def start(self) -> int:
        """The number of its first new line, or of the line before those that it removed."""
        return max(self.new.start + bool(self.new), 1)

    @property
    def end(self) -> int:
        return max(self.new.stop, self.start)


def list_hunks(repository: Repository, old: str, new: str, path: str) -> list[Reversal]:
    """Return a file's hunks. One that is added, deleted, binary or no plain file is one hunk."""
    options = ("-r", "-p", "-U0", "--no-ext-diff", "--no-textconv", "--no-renames")
    git = repository.git.with_options("--literal-pathspecs")
    patch = git.run("diff-tree", *options, old, new, "--", path).stdout
    hunks = [
        Reversal(path, _lines(*each[2:]), _lines(*each[:2])) for each in _HEADER.findall(patch)
    ]
    if hunks and re.search(rb"\A.*\n(.* mode .*\nnew mode .*\n)?index \S+( 100\d+)?\n", patch):
        return hunks
    return [Reversal(path, hunks[-1].new if hunks else range(0))]


def _lines(first: bytes, count: bytes) -> range:
    start = int(first) - (count != b"0")
    return range(start, start + int(count or 1))


def without_hunk(repository: Repository, old: str, new: str, hunk: Reversal) -> str:
    """Return the tree of `new`, with this hunk as it is in `old`."""
    if hunk.old is None:
        return with_paths_from(repository, new, old, [hunk.path])
    before, after = (
        _LINE.findall(read_file(repository, each, hunk.path) or "") for each in (old, new)
    )
    after[hunk.new.start : hunk.new.stop] = before[hunk.old.start : hunk.old.stop]
    return with_contents(repository, new, {hunk.path: "".join(after)})
