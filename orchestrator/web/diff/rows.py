"""The rows of a file's diff, a window at a time.

Both versions are laid side by side and the rows of that table counted from 0. A window is a range
of those rows, so it means the same in either layout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from markupsafe import Markup

from orchestrator.web.diff.files import Block, FileDiff, Version
from orchestrator.web.syntax import Ranges, Span, changed_words, pair_lines
from orchestrator.web.text import code_html

_CONTEXT = 3
_ROWS_AT_ONCE = 300
_LONGEST_LINE = 5000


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
    """A `gap` of unchanged rows waits for a click; the `rest` loads when it comes into view."""

    kind: Literal["gap", "rest"]
    start: int
    stop: int
    old_line: int  # the numbers of its first row
    new_line: int


def window(
    diff: FileDiff, start: int = 0, stop: int | None = None, unfold: bool = False
) -> Iterator[Lines | Skipped]:
    total = sum(block.height for block in diff.blocks)
    stop = total if stop is None else min(stop, total)
    room = _ROWS_AT_ONCE
    for block, top, rows, folded in _stretches(diff.blocks, unfold):
        first, last = max(rows.start, start), min(rows.stop, stop)
        if first >= last:
            continue
        if folded:
            yield _skipped("gap", first, last, block, top)
            continue
        end = min(last, first + room)
        if end > first:
            shown = slice(first - top, end - top)
            yield _lines(diff, Block(block.changed, block.old[shown], block.new[shown]))
        room -= end - first
        if end < last:
            yield _skipped("gap" if unfold else "rest", end, stop, block, top)
            return


def _skipped(
    kind: Literal["gap", "rest"], start: int, stop: int, block: Block, top: int
) -> Skipped:
    offset = start - top + 1
    return Skipped(kind, start, stop, block.old.start + offset, block.new.start + offset)


def _stretches(blocks: list[Block], unfold: bool) -> Iterator[tuple[Block, int, range, bool]]:
    """Of each stretch: its block, that block's first row, its rows, and whether it is folded."""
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


class _Source(NamedTuple):
    version: Version
    position: int
    text: str
    spans: list[Span]
    shows_ending: bool


def _sources(version: Version | None, indexes: range, shows_endings: bool) -> list[_Source]:
    if not version or not indexes:
        return []
    spans = version.spans(indexes.start, indexes.stop)
    return [
        _Source(version, at, version.lines[at], spans[at - indexes.start], shows_endings)
        for at in indexes
    ]


def _lines(diff: FileDiff, block: Block) -> Lines:
    old = _sources(diff.old, block.old, diff.shows_endings)
    new = _sources(diff.new, block.new, diff.shows_endings)
    if not block.changed:
        return Lines(False, [(_line(a), _line(b)) for a, b in zip(old, new, strict=True)])
    pairs: list[tuple[Line | None, Line | None]] = []
    for before, after in pair_lines([each.text for each in old], [each.text for each in new]):
        if before is not None and after is not None:
            pairs.append(_replacement(old[before], new[after]))
        elif before is not None:
            pairs.append((_line(old[before]), None))
        elif after is not None:
            pairs.append((None, _line(new[after])))
    return Lines(True, pairs)


def _replacement(old: _Source, new: _Source) -> tuple[Line, Line]:
    removed, added = changed_words(old.text[:_LONGEST_LINE], new.text[:_LONGEST_LINE])
    return _line(old, removed), _line(new, added)


def _line(source: _Source, marked: Ranges | None = None) -> Line:
    cut_chars = max(0, len(source.text) - _LONGEST_LINE)
    spans = [("", source.text[:_LONGEST_LINE])] if cut_chars else source.spans
    if source.shows_ending and source.text.endswith("\r"):
        spans = [*spans, ("", "\r")]
    lacks_newline = source.version.lacks_newline(source.position)
    return Line(source.position + 1, code_html(spans, marked or ()), lacks_newline, cut_chars)
