"""Text for a terminal. All that an agent or a repository wrote goes through `safe` or `line`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import click

from orchestrator.errors import worded_for
from orchestrator.wording import plural

Style = Callable[[str], str]

bold: Style = partial(click.style, bold=True)
dim: Style = partial(click.style, dim=True)
red: Style = partial(click.style, fg="red")
green: Style = partial(click.style, fg="green")
yellow: Style = partial(click.style, fg="yellow")
cyan: Style = partial(click.style, fg="cyan")
magenta: Style = partial(click.style, fg="magenta")

TICK, CROSS, ALERT = green("✓"), red("✗"), yellow("!")
count = plural

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# Control characters but tab and newline, bytes that were not UTF-8, and the marks that reverse
# the direction of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _spell_out(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 0x80:
        return "^" + chr(code ^ 0x40)
    return "\ufffd" if 0xD800 <= code <= 0xDFFF else f"<U+{code:04X}>"


def show_controls(text: str) -> str:
    """Spell out every character that a terminal would act on, as `cat -v` does."""
    return _CONTROL.sub(_spell_out, text.replace("\r\n", "\n"))


def safe(text: str) -> str:
    """Drop colour codes, of which test output is full, and spell out other control characters."""
    return show_controls(_COLOUR.sub("", text))


def line(text: object) -> str:
    """Make a name or a cell `safe`, and spell out its newlines and tabs too."""
    return safe(str(text)).replace("\n", "^J").replace("\t", "^I")


def diff_line(text: str) -> str:
    return {"+": green, "-": red, "@": cyan}.get(text[:1], str)(text)


def folder(path: str | Path) -> str:
    place = Path(path)
    return line("~" / place.relative_to(Path.home()) if Path.home() in place.parents else place)


def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 10_000:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(milliseconds // 1000, 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def size(number: float) -> str:
    for unit in ("B", "kB", "MB"):
        if number < 1000:
            return f"{number:.0f} {unit}"
        number /= 1000
    return f"{number:.1f} GB"


def advice(fault: object, job: str | None = None) -> str:
    """Return the message of an error, warning or blocker, with commands for `job` as its step."""
    return safe(worded_for("terminal", fault, job))
