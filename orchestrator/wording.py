"""How messages write counts, money, lists of names and long text."""

from collections.abc import Iterable


def plural(number: int, noun: str) -> str:
    """Return the number with its noun: "1 file", "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def name_some(names: Iterable[str], most: int = 5) -> str:
    """Return a few of `names` for a message, and a count of the rest."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
