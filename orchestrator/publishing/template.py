"""The repository's template for a pull request's description."""

import re
from itertools import pairwise

from markdown_it import MarkdownIt

from sandbox.git.repository import Repository

# In the order in which the forges look. A folder of several templates has no default.
_FOLDERS = (".github/", "", "docs/", ".gitlab/merge_request_templates/")
_NAME = r"pull[_-]request[_-]template(\.[^/]*)?|(?<=_templates/)default\.md"
_FRONT_MATTER = re.compile(r"\A---\n.*?^---\n", re.DOTALL | re.MULTILINE)
_ASKS_FOR_DESCRIPTION = re.compile(r"\W*(summary|descri|overview|what|changes|proposed)", re.I)
_MOST_CHARS = 30_000  # GitHub takes 65,536 in all


def with_template(description: str, repository: Repository, commit: str) -> str:
    """Return the template in `commit`, with `description` under the heading that asks for it.

    Without such a heading it goes first. Either way it starts outside any comment or code block,
    so its own code blocks hold.
    """
    lines = _read_template(repository, commit).split("\n")
    tokens = MarkdownIt().parse("\n".join(lines))
    ends = (
        heading.map[1]
        for heading, title in pairwise(tokens)
        if heading.type == "heading_open" and not heading.level and heading.map
        if _ASKS_FOR_DESCRIPTION.match(title.content)
    )
    end = next(ends, 0)
    parts = ("\n".join(lines[:end]), description, "\n".join(lines[end:]))
    return "\n\n".join(filter(None, (each.strip("\n") for each in parts)))


def _read_template(repository: Repository, commit: str) -> str:
    listing = repository.git.fields("ls-tree", "-z", commit, "--", *(f or "." for f in _FOLDERS))
    entries = [each.split(None, 3) for each in listing]
    for folder in _FOLDERS:
        for mode, _, blob, path in entries:
            if mode.startswith("100") and re.fullmatch(f"{folder}(?:{_NAME})", path, re.I):
                content = repository.git.run("cat-file", "blob", blob).stdout
                text = content.decode("utf-8-sig", errors="replace").replace("\0", "")
                return _FRONT_MATTER.sub("", "\n".join(text.splitlines()))[:_MOST_CHARS]
    return ""
