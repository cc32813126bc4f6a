"""The rows of a file's diff, a window at a time.

Both versions are laid side by side and the rows of that table counted from 0. A window is a range
of those rows, so it means the same in either layout.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal, NamedTuple

from markupsafe import Markup

from orchestrator.web.files import Block, FileDiff, Version
from orchestrator.web.syntax import Ranges, Span, changed_words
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
    old: list[Line]
    new: list[Line]
    kind: Literal["lines"] = "lines"

    @property
    def pairs(self) -> Iterator[tuple[Line | None, Line | None]]:
        return zip_longest(self.old, self.new)


@dataclass(frozen=True)
class Skipped:
    """A `gap` of unchanged rows waits for a click; the `rest` loads when it comes into view."""

    kind: Literal["gap", "rest"]
    start: int
    stop: int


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
            yield Skipped("gap", first, last)
            continue
        end = min(last, first + room)
        if end > first:
            shown = slice(first - top, end - top)
            yield _lines(diff, Block(block.changed, block.old[shown], block.new[shown]))
        room -= end - first
        if end < last:
            yield Skipped("gap" if unfold else "rest", end, stop)
            return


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


def _lines(diff: FileDiff, block: Block) -> Lines:
    old, new = diff.old, diff.new
    removed: dict[int, Ranges] = {}
    added: dict[int, Ranges] = {}
    # Carriage returns are noise, until they are what changed.
    endings: set[tuple[int, int]] = set()
    if block.changed and old and new:
        for before, after in zip(block.old, block.new, strict=False):
            one, other = old.lines[before], new.lines[after]
            removed[before], added[after] = changed_words(
                one[:_LONGEST_LINE], other[:_LONGEST_LINE]
            )
            if one.endswith("\r") != other.endswith("\r"):
                endings.add((before, after))
    return Lines(
        block.changed,
        _side(old, block.old, removed, {before for before, _ in endings}),
        _side(new, block.new, added, {after for _, after in endings}),
    )


def _side(
    version: Version | None, indexes: range, marks: dict[int, Ranges], show_ending: set[int]
) -> list[Line]:
    if not version or not indexes:
        return []
    lines = []
    for index, spans in zip(indexes, version.spans(indexes.start, indexes.stop), strict=True):
        text = version.lines[index]
        cut_chars = max(0, len(text) - _LONGEST_LINE)
        shown: list[Span] = [("", text[:_LONGEST_LINE])] if cut_chars else spans
        if index in show_ending and text.endswith("\r"):
            shown = [*shown, ("", "\r")]
        html = code_html(shown, marks.get(index, ()))
        lines.append(Line(index + 1, html, version.lacks_newline(index), cut_chars))
    return lines
