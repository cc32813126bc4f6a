"""Python environments that have the user's checkout installed, and so would import its code."""

import json
import os
import re
import shlex
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from orchestrator.checkouts.checkout_paths import CheckoutPaths, expand_home, read_text
from sandbox.system.deletion import delete_folder

# An entry of the table in the import hook that setuptools writes.
_MAPPED_PACKAGE = re.compile(r"'(\w+)': '(/[^']+)'")


def redirect_python(env: dict[str, str], paths: CheckoutPaths, layer: Path) -> list[str]:
    """Change `env`, and return the projects whose code may still be the user's.

    The active virtualenv is replaced by `layer`: an empty one on top of it, in which the checkout's
    editable installs name the worktree, and into which the job's own installs go.
    """
    search = env.get("PATH", "").split(os.pathsep)
    ahead, reached = list[Path](), list[str]()
    for number, (prefix, site) in enumerate(_site_folders(env)):
        projects = [each for each in _projects(site) if paths.holds(each[1])]
        roots = [
            each
            for each in _import_roots(site)
            if paths.holds(each) and not each.is_relative_to(prefix)
        ]
        is_users = roots or projects or paths.holds(prefix) or env.get("VIRTUAL_ENV")
        places = [
            at for at, each in enumerate(search) if each and Path(each).resolve() == prefix / "bin"
        ]
        is_layered = bool(number == 0 and is_users and places and (prefix / "pyvenv.cfg").exists())
        if is_layered:
            _make_layer(prefix, site, layer, paths)
            own = [paths.in_worktree(prefix / "bin")] if paths.holds(prefix) else []  # from setup
            for at in places:
                search[at] = os.pathsep.join(map(str, (*own, layer / "bin")))
        else:
            ahead += roots
            reached += [] if projects else map(str, roots)
        for name, root, is_editable in projects:
            has_roots = any(each.is_relative_to(root) for each in roots)
            if not is_editable:
                ahead.append(root / "src" if (root / "src").is_dir() else root)
            if not (is_layered and is_editable and has_roots):
                reached.append(name)
    env["PATH"] = os.pathsep.join(search)
    if ahead:
        folders = [*map(str, map(paths.in_worktree, ahead)), *filter(None, [env.get("PYTHONPATH")])]
        env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))
    return reached


def redirect_named_virtualenvs(command: str, paths: CheckoutPaths, folder: Path) -> str:
    """Replace each virtualenv that a command names, and that imports the checkout, by a layer."""
    pattern = rf"""(?:{re.escape(str(paths.source))}|(?<![\w.$}})-])(?=/))[^\s"']*?(?=/bin/)"""

    def layer_of(found: re.Match[str]) -> str:
        prefix = Path(found[0])
        sites = (
            prefix.glob("lib/python3*/site-packages") if (prefix / "pyvenv.cfg").exists() else ()
        )
        for site in sites:
            if any(map(paths.holds, _import_roots(site))):
                layer = folder / f"venv-{zlib.crc32(os.fsencode(prefix)):08x}"
                _make_layer(prefix, site, layer, paths)
                return str(layer)
        return found[0]

    redirected = re.sub(pattern, layer_of, expand_home(command))
    return command if redirected == expand_home(command) else redirected


def _site_folders(env: Mapping[str, str]) -> Iterator[tuple[Path, Path]]:
    """Yield the prefix and site-packages of each Python in reach, the job's own first."""
    pythons = (shutil.which(name, path=env.get("PATH")) for name in ("python", "python3"))
    prefixes = [Path(python).parent.parent for python in pythons if python]
    prefixes += [Path(env["CONDA_PREFIX"])] if env.get("CONDA_PREFIX") else []
    for prefix in dict.fromkeys(map(Path.resolve, [*prefixes, Path.home() / ".local"])):
        for site in prefix.glob("lib/python3*/site-packages"):
            yield prefix, site


def _import_roots(site: Path) -> Iterator[Path]:
    for file in site.glob("*.pth"):
        yield from (
            Path(line).resolve() for line in read_text(file).splitlines() if line[:1] == "/"
        )
    for file in site.glob("__editable__*_finder.py"):
        for name, path in _MAPPED_PACKAGE.findall(read_text(file)):
            if Path(path).stem == name:
                yield Path(path).parent.resolve()


def _projects(site: Path) -> Iterator[tuple[str, Path, bool]]:
    """Yield each project that was installed from a folder, with whether it is editable."""
    for file in site.glob("*.dist-info/direct_url.json"):
        with suppress(ValueError, KeyError):
            origin = json.loads(read_text(file))
            root = Path(unquote(urlparse(origin["url"]).path)).resolve()
            yield file.parent.name.partition("-")[0], root, bool(origin["dir_info"].get("editable"))


def _make_layer(prefix: Path, site: Path, layer: Path, paths: CheckoutPaths) -> None:
    if (layer / "pyvenv.cfg").exists():
        return
    delete_folder(layer)
    own_site = layer / site.relative_to(prefix)
    own_site.mkdir(parents=True)
    (layer / "bin").mkdir()
    # A folder that is added in this way has no .pth files read, and pip removes nothing from it.
    (own_site / "0-underneath.pth").write_bytes(os.fsencode(f"{site}\n"))
    for file in (*site.glob("*.pth"), *site.glob("__editable__*_finder.py")):
        (own_site / file.name).write_bytes(os.fsencode(paths.in_text(read_text(file))))
    for program in (prefix / "bin").iterdir():
        script, copy = (
            "" if program.is_symlink() else read_text(program),
            layer / "bin" / program.name,
        )
        if str(prefix) in script:
            copy.write_bytes(os.fsencode(_aimed(script, prefix, layer)))
            shutil.copymode(program, copy)
        else:
            copy.symlink_to(program.resolve())
    shutil.copyfile(prefix / "pyvenv.cfg", layer / "pyvenv.cfg")


def _aimed(script: str, prefix: Path, layer: Path) -> str:
    first, _, rest = script.partition("\n")
    if first.startswith(f"#!{prefix}/bin/"):  # such a line can't hold a space, or be long
        return (
            f"#!/bin/sh\n'''exec' {shlex.quote(str(layer))}/bin/python \"$0\" \"$@\"\n' '''\n{rest}"
        )
    return script.replace(str(prefix), str(layer))
