"""The files of a diff between two trees. Trees never change, so all of this is cached."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from unidiff.patch import PatchSet

from orchestrator.errors import SidebranchError
from orchestrator.review.forecast import changes_of
from orchestrator.web.syntax import Span, highlight, lexer_for_file
from sandbox.git.changes import GITLINK, SYMLINK, Change
from sandbox.git.repository import Repository

Side = Literal["old", "new"]

_MAX_FILE_BYTES = 8 << 20
_MAX_LEXED_BYTES = 100_000
# Only porcelain compares two blobs, so the user's diff settings must be overridden.
_DIFF_OPTIONS = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--text"),
    *("-U0", "--inter-hunk-context=0", "--diff-algorithm=myers"),
)
_IMAGE_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    ".jpg": "image/jpeg",
    ".ico": "image/x-icon",
    ".svg": "image/svg+xml",
}


@dataclass(frozen=True)
class FileVersion:
    """A file as one tree has it."""

    repository: Repository
    path: str
    mode: str
    blob: str
    size: int

    @property
    def image_type(self) -> str | None:
        if self.mode in (GITLINK, SYMLINK) or not 0 < self.size <= _MAX_FILE_BYTES:
            return None
        return _IMAGE_TYPES.get(PurePosixPath(self.path).suffix.lower())

    def read(self) -> bytes:
        if self.mode == GITLINK:
            return f"Submodule at {self.blob}\n".encode()
        if self.size > _MAX_FILE_BYTES:
            message = f"{self.path} is over {_MAX_FILE_BYTES >> 20} MiB. Use `sidebranch diff`."
            raise SidebranchError("LIMIT_EXCEEDED", message)
        return self.repository.git.run("cat-file", "blob", self.blob).stdout

    @cached_property
    def _text(self) -> str:
        return self.read().decode(errors="surrogateescape")  # so that each stray byte is shown

    @cached_property
    def lines(self) -> list[str]:
        return self._text.removesuffix("\n").split("\n") if self._text else []

    @cached_property
    def is_all_crlf(self) -> bool:
        return self._text.count("\r\n") == self._text.count("\n")

    def lacks_newline(self, index: int) -> bool:
        is_last = index == len(self.lines) - 1
        return is_last and not self._text.endswith("\n") and self.mode != SYMLINK

    def _highlight(self, lines: Sequence[str]) -> list[list[Span]]:
        lexer = lexer_for_file(PurePosixPath(self.path).name)
        return highlight([line.removesuffix("\r") for line in lines], lexer)

    @cached_property
    def _highlighted(self) -> list[list[Span]]:
        return self._highlight(self.lines)

    def spans(self, start: int, stop: int) -> list[list[Span]]:
        """Highlight some lines. A small file is lexed whole, to get long strings right."""
        if self.size <= _MAX_LEXED_BYTES:
            return self._highlighted[start:stop]
        return self._highlight(self.lines[start:stop])


class Block(NamedTuple):
    """A run of lines, counted from 0, that are the same on both sides or replace each other."""

    changed: bool
    old: range
    new: range

    @property
    def height(self) -> int:
        return max(len(self.old), len(self.new))


@dataclass(frozen=True)
class FileDiff:
    change: Change
    old: FileVersion | None
    new: FileVersion | None

    def version(self, side: Side) -> FileVersion | None:
        return self.old if side == "old" else self.new

    @property
    def versions(self) -> list[FileVersion]:
        return [version for version in (self.old, self.new) if version]

    @property
    def too_large(self) -> bool:
        return any(version.size > _MAX_FILE_BYTES for version in self.versions)

    @property
    def has_lines(self) -> bool:
        change = self.change
        return bool(change.insertions or change.deletions) and not self.too_large

    @property
    def shows_endings(self) -> bool:
        """True if carriage returns should be marked: not if every line had one, and still has."""
        return not (self.old and self.old.lines and all(v.is_all_crlf for v in self.versions))

    @cached_property
    def blocks(self) -> list[Block]:
        """The changed and unchanged blocks that cover both versions, in order."""
        old, new = self.old, self.new
        old_count, new_count = (len(each.lines) if each else 0 for each in (old, new))
        if not old or not new or GITLINK in (old.mode, new.mode):
            return [Block(True, range(old_count), range(new_count))]
        blocks = []
        old_at = new_at = 0
        for hunk in _hunks(old.repository, old.blob, new.blob):
            same = Block(False, range(old_at, hunk.old.start), range(new_at, hunk.new.start))
            blocks += [same, hunk]
            old_at, new_at = hunk.old.stop, hunk.new.stop
        blocks.append(Block(False, range(old_at, old_count), range(new_at, new_count)))
        return [block for block in blocks if block.height]


@lru_cache(maxsize=64)
def _hunks(repository: Repository, old: str, new: str) -> list[Block]:
    patch = repository.git.run("diff", *_DIFF_OPTIONS, old, new).stdout
    return [
        Block(
            True,
            _lines_of(hunk.source_start, hunk.source_length),
            _lines_of(hunk.target_start, hunk.target_length),
        )
        for file in PatchSet(patch.decode(errors="replace"), metadata_only=True)
        for hunk in file
    ]


class MovedLine(NamedTuple):
    """A line's number in another version. Unless it `is_kept` there, this is only the nearest."""

    number: int
    is_kept: bool


def moved_line(repository: Repository, old: str, new: str, line: int) -> MovedLine:
    """Follow a line from blob `old` to blob `new`."""
    moved = line
    for hunk in _hunks(repository, old, new) if old != new else ():
        if line > hunk.old.stop:
            moved = line + hunk.new.stop - hunk.old.stop
        elif line > hunk.old.start:
            nearest = min(hunk.new.start + line - hunk.old.start, hunk.new.stop)
            return MovedLine(max(nearest, 1), False)
    return MovedLine(moved, True)


def _lines_of(start: int, length: int) -> range:
    # A hunk counts from 1, but an empty side names the line before it.
    return range(start - 1, start - 1 + length) if length else range(start, start)


def find_version(repository: Repository, tree: str, path: str) -> FileVersion | None:
    git = repository.git.with_options("--literal-pathspecs")
    for entry in git.fields("ls-tree", "-z", "--long", "--full-tree", tree, "--", path):
        mode, kind, blob, size = entry.partition("\t")[0].split()
        if kind != "tree":
            return FileVersion(repository, path, mode, blob, 0 if mode == GITLINK else int(size))
    return None


@lru_cache(maxsize=8)
def file_diff(repository: Repository, base: str, head: str, index: int) -> FileDiff:
    """Return the file at `index` in the diff. An index is used as not every path fits in a URL."""
    changes = changes_of(repository, base, head)
    if index >= len(changes):
        raise SidebranchError("INVALID_ARGUMENT", "This diff has no such file. Reload the page.")
    change = changes[index]
    return FileDiff(
        change,
        None if change.change == "added" else find_version(repository, base, change.paths[0]),
        None if change.change == "deleted" else find_version(repository, head, change.path),
    )


@dataclass
class TreeNode:
    """A file, with its `index` in the diff, or a folder."""

    name: str
    index: int | None = None
    children: list["TreeNode"] = field(default_factory=list)


def file_tree(changes: Sequence[Change], indexes: range) -> list[TreeNode]:
    """Build the folder tree in the diff's order. A folder with only a folder shares its row."""
    top = TreeNode("")
    folders: dict[tuple[str, ...], TreeNode] = {}
    for index in indexes:
        *parents, name = changes[index].path.split("/", 20)  # deeper than that, no more nesting
        folder = top
        for depth, parent in enumerate(parents, 1):
            key = tuple(parents[:depth])
            if key not in folders:
                folders[key] = TreeNode(parent)
                folder.children.append(folders[key])
            folder = folders[key]
        folder.children.append(TreeNode(name, index))
    for folder in reversed(folders.values()):
        if len(folder.children) == 1 and (only := folder.children[0]).index is None:
            folder.name, folder.children = f"{folder.name}/{only.name}", only.children
    return top.children
