"""Files that hold both product and tests or their settings: manifests, and Rust's sources."""

import json
import re
from collections.abc import Callable, MutableMapping
from functools import partial
from typing import Any

Combine = Callable[[str, str], str]


def _keys(product: str, load: Callable[[str], Any], ours: str, theirs: str) -> Any:
    """Return `ours` parsed, with each key that `product` does not match as `theirs` has it."""

    def combine(kept: MutableMapping[str, Any], taken: Any, above: str) -> None:
        for key in dict.fromkeys([*kept, *taken]):
            mine, other = kept.get(key, {}), taken.get(key, {})
            if mine == other or re.match(product, f"{above}{key}."):
                continue
            if isinstance(mine, MutableMapping) and isinstance(other, MutableMapping):
                combine(mine, other, f"{above}{key}.")
            else:
                mine = other
            if mine == {} and key not in taken:
                kept.pop(key, None)
            elif kept.get(key) != mine:
                kept[key] = mine

    document, other = load(ours), load(theirs)
    if not (isinstance(document, MutableMapping) and isinstance(other, MutableMapping)):
        raise ValueError("it is no table")
    combine(document, other, "")
    return document


def _toml(product: str, ours: str, theirs: str) -> str:
    import tomlkit

    return tomlkit.dumps(_keys(product, tomlkit.parse, ours, theirs))


def _json(product: str, ours: str, theirs: str) -> str:
    def load(text: str) -> Any:
        return json.loads(text or "{}")

    if (document := _keys(product, load, ours, theirs)) == load(ours):
        return ours
    indent = re.search(r"^[ \t]+", ours, re.MULTILINE)  # a check may look at the format
    return json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def _blocks(pattern: str, ours: str, theirs: str, *, end: str = "") -> str:
    """Return `ours`, with the blocks of `theirs` in place of its own. The rest go before `end`."""
    block = re.compile(pattern, re.MULTILINE | re.DOTALL)
    taken = (each[0] for each in block.finditer(theirs))
    text = block.sub(lambda _: next(taken, ""), ours)
    rest = "".join(f"\n{each}" for each in taken)
    return text.replace(end, rest + end) if end else text + rest


_COMBINE: dict[str, Combine] = {
    r"package\.json": partial(
        _json,
        r"(\w*[dD]ependencies\w*|overrides|resolutions|pnpm|packageManager|workspaces|engines"
        r"|name|version|description|keywords|homepage|bugs|license|author|contributors|funding"
        r"|repository|private|publishConfig|sideEffects|files|bin|man|type|types|typings"
        r"|typesVersions|main|module|browser|exports|imports)\.",
    ),
    r"composer\.json": partial(_json, r"(?!scripts\.|config\.|autoload-dev\.)"),
    r"pyproject\.toml": partial(
        _toml,
        r"(project\.(?!$|entry-points\.(pytest11\.|$))|build-system\.|dependency-groups\."
        r"|tool\.(uv|poetry|setuptools\w*|flit|maturin|pdm\.(?!$|scripts)|hatch\.(?!$|envs)))",
    ),
    r"Cargo\.toml": partial(
        _toml,
        r"(?!(package|lib|workspace)\.$|(test|lints|profile|package\.auto\w+|features\.default"
        r"|lib\.(test|doctest|harness)|workspace\.(lints|default-members))\.|features\.$)",
    ),
    r"setup\.cfg": partial(_blocks, r"^\[(?!metadata|options)[^\n]*(\n(?!\[)[^\n]*)*\n?"),
    r"pom\.xml": partial(_blocks, r"<profiles>.*?</profiles>|<build>.*?</build>", end="</project>"),
    r"build\.gradle(\.kts)?": partial(_blocks, r"^(test|tasks)\b([^\n]*\{\s*\n.*?^\}|[^\n]*)"),
    r".*\.rs": partial(
        _blocks, r"^\n?#\[cfg\((all\()?test\b[^\n]*\n(#[^\n]*\n)*([^\n]*\{\s*\n.*?^\}|[^\n]*)\n?"
    ),
}


def combiner(name: str) -> Combine | None:
    """Return a function that joins the product of one text to the tests of another, if needed.

    It raises `ValueError` for a text that it can't parse.
    """
    return next((each for key, each in _COMBINE.items() if re.fullmatch(key, name)), None)
