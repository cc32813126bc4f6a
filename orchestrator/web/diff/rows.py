"""The rows of a file's diff, a window at a time.

Both versions are laid side by side and the rows of that table counted from 0. A window is a range
of those rows, so it means the same in either layout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from markupsafe import Markup

from orchestrator.web.diff.files import Block, FileDiff, FileVersion
from orchestrator.web.syntax import Ranges, changed_words, pair_lines
from orchestrator.web.text import code_html

_CONTEXT = 3
_ROWS_AT_ONCE = 300
_MAX_ROWS = 6000
_MAX_CHARS = 5000


class Line(NamedTuple):
    number: int
    html: Markup
    lacks_newline: bool
    cut_chars: int


@dataclass(frozen=True)
class Lines:
    changed: bool
    pairs: list[tuple[Line | None, Line | None]]
    kind: Literal["lines"] = "lines"

    @property
    def old(self) -> list[Line]:
        return [line for line, _ in self.pairs if line]

    @property
    def new(self) -> list[Line]:
        return [line for _, line in self.pairs if line]


@dataclass(frozen=True)
class Skipped:
    """Rows that are not sent: a `gap` loads on a click, and the `rest` when it comes into view."""

    kind: Literal["gap", "rest"]
    start: int
    stop: int
    old_line: int  # the numbers of its first row
    new_line: int


def window(
    diff: FileDiff, start: int = 0, stop: int | None = None, unfold: bool = False, room: int = 0
) -> Iterator[Lines | Skipped]:
    """Yield the rows from `start` to `stop`. Unchanged ones are folded unless `unfold` is set."""
    total = sum(block.height for block in diff.blocks)
    stop = total if stop is None else min(stop, total)
    room = min(max(room, _ROWS_AT_ONCE), _MAX_ROWS)
    for block, top, rows, folded in _stretches(diff.blocks, unfold):
        first, last = max(rows.start, start), min(rows.stop, stop)
        if first >= last:
            continue
        old_line, new_line = block.old.start - top + 1, block.new.start - top + 1  # of row 0
        if folded:
            yield Skipped("gap", first, last, old_line + first, new_line + first)
            continue
        end = min(last, first + room)
        if end > first:
            shown = slice(first - top, end - top)
            yield _lines(diff, Block(block.changed, block.old[shown], block.new[shown]))
        room -= end - first
        if end < last:
            yield Skipped("gap" if unfold else "rest", end, stop, old_line + end, new_line + end)
            return


def _stretches(blocks: list[Block], unfold: bool) -> Iterator[tuple[Block, int, range, bool]]:
    """Split blocks at their folds. Yield (block, its first row, rows, whether folded)."""
    top = 0
    for index, block in enumerate(blocks):
        bottom = top + block.height
        fold = range(
            top + (_CONTEXT if index else 0), bottom - (_CONTEXT if index < len(blocks) - 1 else 0)
        )
        if block.changed or unfold or len(fold) < 2:
            yield block, top, range(top, bottom), False
        else:
            yield block, top, range(top, fold.start), False
            yield block, top, fold, True
            yield block, top, range(fold.stop, bottom), False
        top = bottom


def _lines(diff: FileDiff, block: Block) -> Lines:
    """Pair and render the lines of a block, with the changed words marked."""
    old, new = (
        version.lines[rows.start : rows.stop] if version else []
        for version, rows in ((diff.old, block.old), (diff.new, block.new))
    )
    old_marks: dict[int, Ranges] = {}
    new_marks: dict[int, Ranges] = {}
    pairs = pair_lines(old, new) if block.changed else [(at, at) for at in range(len(new))]
    for a, b in pairs if block.changed else ():
        if a is not None and b is not None:
            old_marks[a], new_marks[b] = changed_words(old[a][:_MAX_CHARS], new[b][:_MAX_CHARS])
    before = _render(diff.old, block.old, old_marks, diff.shows_endings)
    after = _render(diff.new, block.new, new_marks, diff.shows_endings)
    return Lines(block.changed, [(before.get(a), after.get(b)) for a, b in pairs])


def _render(
    version: FileVersion | None, rows: range, marks: dict[int, Ranges], shows_endings: bool
) -> dict[int | None, Line]:
    """Render the lines `rows` of a file. `marks` and the result count from the first of them."""
    if not version or not rows:
        return {}
    lines: dict[int | None, Line] = {}
    for at, spans in enumerate(version.spans(rows.start, rows.stop)):
        text = version.lines[rows[at]]
        if cut_chars := max(0, len(text) - _MAX_CHARS):
            spans = [("", text[:_MAX_CHARS])]
        if shows_endings and text.endswith("\r"):
            spans = [*spans, ("", "\r")]
        html = code_html(spans, marks.get(at, ()))
        lines[at] = Line(rows[at] + 1, html, version.lacks_newline(rows[at]), cut_chars)
    return lines
