"""Matching paths against patterns in gitignore syntax."""

import tempfile
from collections.abc import Collection, Iterable
from itertools import groupby
from pathlib import Path

from sandbox.git.client import Git
from sandbox.git.index import nul_terminated


def matching(paths: Collection[str], patterns: Iterable[str]) -> list[str]:
    """Return the paths that match. Unlike in git, `!` also takes back a part of a folder."""
    found: set[str] = set()
    if not (paths and (patterns := list(patterns))):
        return []
    with tempfile.TemporaryDirectory(prefix="sidebranch-") as folder:
        # An empty repository, so that no ignore file of the user's takes part.
        git = Git(Path(folder), ("-c", "core.excludesFile=", "-c", "core.ignoreCase=false"))
        git.run("init", "--quiet", "--template=")
        names = nul_terminated(f"./{path}" for path in paths)
        for is_negated, group in groupby(patterns, lambda each: each.startswith("!")):
            lines = (each.removeprefix("!") for each in group)
            text = "\n".join(each[1:] if each.startswith("./") else each for each in lines)
            Path(folder, ".gitignore").write_text(text, encoding="utf-8")
            query = ("check-ignore", "-z", "--stdin", "--no-index")
            matched = {each[2:] for each in git.fields(*query, stdin=names, ok=(0, 1))}
            found = found - matched if is_negated else found | matched
    return [path for path in paths if path in found]
