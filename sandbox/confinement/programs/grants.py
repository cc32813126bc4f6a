"""Grants for a sandbox that can only allow, and whose grant holds for all below its path.

Where a deeper path must have less, the entries beside the way to it get the grant one by one.
"""

import os

_LEVELS = ("none", "read", "write")


def grants(rules: list[str]) -> list[tuple[str, str]]:
    """Turn ACCESS:PATH rules, of which the deepest decides, into pairs of access and path."""
    access = {path: level for level, path in (each.split(":", 1) for each in rules)}
    return [each for path, level in access.items() for each in _around(path, level, access)]


def _around(path: str, level: str, rules: dict[str, str]) -> list[tuple[str, str]]:
    inside = os.path.join(path, "")
    below = {each: own for each, own in rules.items() if each.startswith(inside)}
    least = min([level, *below.values()], key=_LEVELS.index)
    found = [] if least == "none" or os.path.islink(path) else [(least, path)]
    if least != level and os.access(path, os.R_OK | os.X_OK):
        for name in os.listdir(path):
            if inside + name not in rules:
                found += _around(inside + name, level, below)
    return found
