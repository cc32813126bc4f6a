"""Finding Python packages that are installed from the user's checkout, and so import its code."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

# An entry of the table in the import hook that setuptools writes.
_MAPPED_PACKAGE = re.compile(r"'(\w+)': '(/[^']+)'")


class Editables(NamedTuple):
    """`folders` are import roots in the checkout; the `opaque` projects name none."""

    folders: list[Path]
    opaque: list[str]


def find_editables(source: Path, env: Mapping[str, str]) -> Editables:
    folders: list[Path] = []
    projects: dict[str, Path] = {}
    for prefix, site in _site_folders(env):
        with suppress(OSError, ValueError):
            folders += [
                folder
                for folder in map(Path.resolve, _import_roots(site))
                if folder.is_relative_to(source) and not folder.is_relative_to(prefix)
            ]
            projects |= dict(_editable_projects(site))
    opaque = [
        name
        for name, root in projects.items()
        if root.is_relative_to(source) and not any(each.is_relative_to(root) for each in folders)
    ]
    return Editables(list(dict.fromkeys(folders)), opaque)


def _site_folders(env: Mapping[str, str]) -> Iterator[tuple[Path, Path]]:
    pythons = (shutil.which(name, path=env.get("PATH")) for name in ("python", "python3"))
    prefixes = [Path(python).parent.parent for python in pythons if python]
    prefixes += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    for prefix in dict.fromkeys(map(Path.resolve, [*prefixes, Path.home() / ".local"])):
        for site in prefix.glob("lib/python3*/site-packages"):
            yield prefix, site


def _import_roots(site: Path) -> Iterator[Path]:
    for file in site.glob("*.pth"):
        lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
        yield from (Path(line) for line in lines if line.startswith("/"))
    for file in site.glob("__editable__*_finder.py"):
        for name, path in _MAPPED_PACKAGE.findall(file.read_text(encoding="utf-8")):
            if Path(path).stem == name:
                yield Path(path).parent


def _editable_projects(site: Path) -> Iterator[tuple[str, Path]]:
    for file in site.glob("*.dist-info/direct_url.json"):
        origin = json.loads(file.read_bytes())
        if origin.get("dir_info", {}).get("editable"):
            root = Path(unquote(urlparse(origin["url"]).path)).resolve()
            yield file.parent.name.partition("-")[0], root
