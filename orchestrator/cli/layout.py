"""Fitting coloured text to a terminal. Importing rich's own tables would slow every command."""

import os
import re
import sys
import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress

import click
from rich.cells import cell_len, set_cell_size

from orchestrator.cli.text import CROSS, advice, bold, dim, line, safe
from orchestrator.errors import SidebranchError

_GAP = "  "
_NARROWEST = 8
_COMMAND = re.compile(r"`[^`]{1,150}`")
_LISTED_PATHS = 20
_OUTPUT_LINES = 12


def terminal_size() -> os.terminal_size:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            size = os.get_terminal_size(stream.fileno())
            if size.columns and size.lines:
                return size
    return os.terminal_size((80, 24))


def width_of(text: str) -> int:
    return cell_len(click.unstyle(text))


def fit(text: str, width: int, *, keep_end: bool = False) -> str:
    """Cut `text` to `width` cells. Text that is cut loses its colours."""
    if width_of(text) <= width:
        return text
    plain, room = click.unstyle(text), max(width - 1, 0)
    if keep_end:
        return "…" + set_cell_size(plain[::-1], room)[::-1]
    return set_cell_size(plain, room) + "…"


def table(
    headings: Sequence[str] | None,
    rows: Sequence[Sequence[str]],
    *,
    shrink: Collection[int] = (),
    paths: Collection[int] = (),
    right: Collection[int] = (),
    indent: str = "",
) -> list[str]:
    """Return the lines of a table with aligned columns, leaving out the empty columns.

    In a narrow terminal the columns in `shrink` lose their end, and those in `paths` their start.
    """
    if not rows:
        return []
    used = [column for column in range(len(rows[0])) if any(width_of(r[column]) for r in rows)]
    rows = [[each and dim(each) for each in headings], *rows] if headings else rows
    widths = {column: max(width_of(row[column]) for row in rows) for column in used}
    if sys.stdout.isatty():
        room = terminal_size().columns - len(indent) - len(_GAP) * (len(used) - 1)
        while sum(widths.values()) > room:
            flexible = [each for each in (*shrink, *paths) if widths.get(each, 0) > _NARROWEST]
            if not flexible:
                break
            widths[max(flexible, key=widths.__getitem__)] -= 1

    def cell(text: str, column: int) -> str:
        text = fit(text, widths[column], keep_end=column in paths)
        padding = " " * (widths[column] - width_of(text))
        return padding + text if column in right else text + padding

    return [(indent + _GAP.join(cell(row[each], each) for each in used)).rstrip() for row in rows]


def wrap(text: str, first: str = "") -> list[str]:
    """Wrap safe, uncoloured `text` after the prefix `first`. In a pipe, lines stay whole."""
    rest, lines = " " * width_of(first), text.rstrip().split("\n")
    if sys.stdout.isatty():
        room = max(min(terminal_size().columns, 100) - width_of(first), 20)
        wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False)
        # A command stays on one line, to be copied. Safe text has no NUL of its own.
        glued = (_COMMAND.sub(lambda found: found[0].replace(" ", "\0"), each) for each in lines)
        lines = [part.replace("\0", " ") for each in glued for part in wrapper.wrap(each) or [""]]
    return [((rest if index else first) + each).rstrip() for index, each in enumerate(lines)]


def section(heading: str, lines: Sequence[str]) -> list[str]:
    return ["", bold(heading), *lines] if lines else []


def output_tail(output: str) -> list[str]:
    return [
        f"    {dim('│')} {each}" for each in safe(output).rstrip().splitlines()[-_OUTPUT_LINES:]
    ]


def refusal(error: SidebranchError, job: str | None, about: str = "") -> list[str]:
    """Return the lines that show an error, with its paths and the output of failed checks."""
    lines = wrap(f"{about}{advice(error, job)} [{error.code}]", f"{CROSS} ")
    paths = [path for path in error.details.get("paths", []) if path not in error.message]
    lines += [f"    {line(path)}" for path in paths[:_LISTED_PATHS]]
    if len(paths) > _LISTED_PATHS:
        lines.append(dim(f"    and {len(paths) - _LISTED_PATHS:,} more"))
    if error.code == "CHECKS_FAILED":
        for check in error.details.get("checks", []):
            lines += output_tail(check["output"])
    return lines
