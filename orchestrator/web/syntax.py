"""Colouring code, and finding the words in which two lines differ."""

import re
import time
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache, partial
from itertools import accumulate, zip_longest

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.token import (
    Comment,
    Generic,
    Keyword,
    Literal,
    Name,
    Operator,
    String,
    _TokenType,
    is_token_subtype,
)
from pygments.util import ClassNotFound

Span = tuple[str, str]  # a CSS class, or "", and its text
Ranges = list[tuple[int, int]]

# Some lexers take quadratic time on a long line, and can't be interrupted within it.
_MAX_LEXED_CHARS = 1000
_LEXING_SECONDS = 0.5
_MAX_WORDS = 200
_LOOK_AHEAD = 12
_WORD = re.compile(r"\w+|\s+|.")
_STYLES = (
    (Comment.Preproc, "keyword"),
    (Comment, "remark"),
    (Keyword.Constant, "constant"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (String, "string"),
    (Literal.Scalar, ""),
    (Literal, "constant"),
    (Name.Builtin, "constant"),
    (Name.Constant, "constant"),
    (Name.Attribute, "constant"),
    (Name.Function, "definition"),
    (Name.Class, "definition"),
    (Name.Decorator, "definition"),
    (Name.Tag, "tag"),
    (Generic.Heading, "constant"),
    (Generic.Subheading, "constant"),
    (Generic.Inserted, "tag"),
    (Generic.Deleted, "keyword"),
)


@cache
def _style(kind: _TokenType) -> str:
    return next((style for family, style in _STYLES if is_token_subtype(kind, family)), "")


@lru_cache(maxsize=1024)
def lexer_for_file(name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(name)
    return found() if found else None


@lru_cache(maxsize=64)
def lexer_named(language: str) -> Lexer | None:
    try:
        return find_lexer_class_by_name(language)()
    except ClassNotFound:
        return None


def highlight(lines: Sequence[str], lexer: Lexer | None) -> list[list[Span]]:
    """Split each line into styled spans. A line that the lexer altered is left unstyled."""
    lexed: list[list[Span]] = [[]]
    if lexer:
        source = "".join(f"{line if len(line) <= _MAX_LEXED_CHARS else ''}\n" for line in lines)
        deadline = time.thread_time() + _LEXING_SECONDS
        for _, kind, value in lexer.get_tokens_unprocessed(source):
            first, *others = value.split("\n")
            _append(lexed[-1], _style(kind), first)
            lexed += ([(_style(kind), text)] for text in others)
            if others and time.thread_time() > deadline:
                break
    lexed += [[]] * (len(lines) - len(lexed))
    return [
        spans if "".join(text for _, text in spans) == line else [("", line)]
        for line, spans in zip(lines, lexed, strict=False)
    ]


def _append(spans: list[Span], style: str, text: str) -> None:
    if spans and spans[-1][0] == style:
        spans[-1] = (style, spans[-1][1] + text)
    elif text:
        spans.append((style, text))


def pair_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int | None, int | None]]:
    """Pair the indexes of old lines with the most alike new ones nearby, keeping both orders."""
    words = [set(re.findall(r"\w+", line[:_MAX_LEXED_CHARS])) for line in (*old, *new)]
    pairs: list[tuple[int | None, int | None]] = []
    old_at = new_at = 0

    def likeness(before: int, after: int) -> float:
        one, other = words[before], words[len(old) + after]
        return 2 * len(one & other) / (len(one) + len(other) or 1)

    for before in range(len(old)):
        candidates = range(new_at, min(new_at + before - old_at + _LOOK_AHEAD, len(new)))
        after = max(candidates[-2 * _LOOK_AHEAD :], key=partial(likeness, before), default=None)
        if after is None or (best := likeness(before, after)) < 0.5:
            continue
        rivals = range(before + 1, min(before + _LOOK_AHEAD, len(old)))
        if all(likeness(rival, after) <= best for rival in rivals):
            pairs += [*zip_longest(range(old_at, before), range(new_at, after)), (before, after)]
            old_at, new_at = before + 1, after + 1
    return [*pairs, *zip_longest(range(old_at, len(old)), range(new_at, len(new)))]


def changed_words(old: str, new: str) -> tuple[Ranges, Ranges]:
    """Return the ranges that differ in each line, or none if the lines have little in common."""
    before, after = _WORD.findall(old), _WORD.findall(new)
    if max(len(before), len(after)) > _MAX_WORDS:
        return [], []
    old_at = list(accumulate(map(len, before), initial=0))
    new_at = list(accumulate(map(len, after), initial=0))
    removed: Ranges = []
    added: Ranges = []
    shared = 0
    for action, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if action == "equal":
            shared += len(old[old_at[i] : old_at[j]].strip())
        else:
            _extend(removed, old, old_at[i], old_at[j])
            _extend(added, new, new_at[k], new_at[m])
    if shared * 3 < max(len(old.strip()), len(new.strip())):
        return [], []
    return removed, added


def _extend(ranges: Ranges, line: str, start: int, stop: int) -> None:
    if start == stop:
        return
    if ranges and not line[ranges[-1][1] : start].strip():  # one mark for neighbouring words
        start = ranges.pop()[0]
    ranges.append((start, stop))
