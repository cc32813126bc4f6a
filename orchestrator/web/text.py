"""Turning untrusted text into HTML that shows it and runs nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from orchestrator.errors import worded_for
from orchestrator.web.syntax import Span, highlight, lexer_named
from orchestrator.wording import plural as plural

# Control characters, those that hide or reorder text so that code reads other than it runs, and
# the surrogates that stand for bytes which are not UTF-8.
_INVISIBLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    r"\ud800-\udfff\U000e0000-\U000e007f]"
)
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,64}[A-Za-z]|\r(?=\n)")
_LINKABLE = ("http://", "https://", "mailto:")


def _code_point(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"0x{code & 0xFF:02X}" if 0xDC80 <= code <= 0xDCFF else f"U+{code:04X}"


def visible(text: str) -> str:
    """Spell out invisible characters as their code points."""
    return _INVISIBLE.sub(lambda match: f"<{_code_point(match)}>", text)


def without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODES.sub("", text).replace("\r", "\n")


def in_page_words(fault: object) -> str:
    """Return the message of an error, warning or blocker, with buttons in its next step."""
    return worded_for("page", fault)


def code_html(spans: Sequence[Span], marked: Sequence[tuple[int, int]] = ()) -> Markup:
    """Render one line of code, with the `marked` ranges of its characters in `<mark>`."""
    edges = [edge for pair in marked for edge in pair]
    parts: list[str] = []
    position = passed = 0
    for style, text in spans:
        while text:
            while passed < len(edges) and edges[passed] <= position:
                parts.append("</mark>" if passed % 2 else "<mark>")
                passed += 1
            length = edges[passed] - position if passed < len(edges) else len(text)
            piece, text = text[:length], text[length:]
            position += len(piece)
            html = _INVISIBLE.sub(
                lambda match: f'<span class="unseen">{_code_point(match)}</span>', escape(piece)
            )
            parts.append(f'<span class="{style}">{html}</span>' if style else html)
    return Markup("".join(parts) + "</mark>" * (passed % 2))


def _link(_: object, tokens: Sequence[Token], index: int, *__: Any) -> str:
    address = str(tokens[index].attrs["href"])
    if not address.lower().startswith(_LINKABLE):
        return f'<a title="{escape(address)}">'  # agents link to files on their disk
    return f'<a href="{escape(address)}" target="_blank" rel="noopener noreferrer">'


def _image(_: object, tokens: Sequence[Token], index: int, *__: Any) -> str:
    token = tokens[index]
    return escape(f"[image: {token.content or token.attrs['src']}]")


def _code_block(_: object, tokens: Sequence[Token], index: int, *__: Any) -> str:
    token = tokens[index]
    lexer = lexer_named(token.info.strip().partition(" ")[0])
    lines = highlight(token.content.removesuffix("\n").split("\n"), lexer)
    return "<pre><code>" + "\n".join(code_html(line) for line in lines) + "</code></pre>"


_MARKDOWN = MarkdownIt("js-default", {"breaks": True})  # this preset leaves HTML as text
_MARKDOWN.add_render_rule("link_open", _link)
_MARKDOWN.add_render_rule("image", _image)
_MARKDOWN.add_render_rule("fence", _code_block)


@lru_cache(maxsize=64)
def markdown(text: str) -> Markup:
    tokens = _MARKDOWN.parse(visible(without_terminal_codes(text)))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"  # below the page's own headings
        if alignment := token.attrs.pop("style", None):  # the page's policy forbids inline styles
            token.attrs["class"] = str(alignment).replace("text-align:", "align-")
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
