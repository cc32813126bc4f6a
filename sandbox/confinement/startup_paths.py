"""The places in a home folder from which a later command would run code without being asked."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import accumulate, islice
from pathlib import Path

from sandbox.confinement.launch import INSTALLATION
from sandbox.confinement.policy import git_settings, named_by

_SHELL_FILES = (".profile", ".bash_profile", ".bash_login", ".bashrc", ".bash_logout")
_ZSH_FILES = (".zshenv", ".zprofile", ".zshrc", ".zlogin")
# A login shell puts these on PATH once they exist, and Python imports from the last.
_PROGRAM_FOLDERS = ("bin", ".local/bin", ".local/lib")
# What is installed here is linked from ~/.local/bin. With one but not the other, a job could
# neither run a tool nor install it.
_TOOL_FOLDERS = ("uv/tools", "pipx/venvs")
_INCLUSION = re.compile(
    r"""(?:(?:^|[\s\\])(?:\.|source)\s+|^\s*path\s*=\s*)["']?([^\s"';]+)""", re.MULTILINE
)
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/)")
_MOST_READ_BYTES = 1 << 16
_MOST_FILES = 64


def startup_paths(home: Path) -> dict[str, bool]:
    """Those in `home`, from there, with whether each is a folder. They need not exist.

    A path leads through no link, but may be one. Where it leads is then among them too.
    """
    found: dict[str, bool] = {}
    top = f"{home}/"  # strings, since `Path` would add milliseconds to each start
    real = resolver()
    for paths, is_folder in ((_folders(home, real), True), (_files(home), False)):
        for path in dict.fromkeys(map(str, paths)):
            places = [real(path)]
            if places != [path]:
                ways = (top + each for each in _way_to(path.removeprefix(top)))
                places += islice(filter(os.path.islink, ways), 1)
            for place in (each for each in places if each.startswith(top)):
                kind = os.path.isdir(place) if os.path.exists(place) else is_folder
                found[place.removeprefix(top)] = kind
    return {
        path: kind for path, kind in found.items() if found.keys().isdisjoint(_way_to(path)[:-1])
    }


def resolver() -> Callable[[str], str]:
    """`realpath` for many absolute paths, which looks at each folder once."""

    @cache
    def real(path: str) -> str:
        folder, _, name = path.rpartition("/")
        if not folder or name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(real(folder), name)

    return real


def _way_to(path: str) -> list[str]:
    return list(accumulate(path.split("/"), "{}/{}".format))


def _folders(home: Path, real: Callable[[str], str]) -> Iterator[Path]:
    [config, *_] = [*named_by(["XDG_CONFIG_HOME"]), home / ".config"]
    [data, *_] = [*named_by(["XDG_DATA_HOME"]), home / ".local/share"]
    yield from (config / "git", config / "fish", *(data / name for name in _TOOL_FOLDERS))
    yield from (Path(sys.prefix), Path(sys.base_prefix), INSTALLATION)
    for folder in dict.fromkeys([*(home / name for name in _PROGRAM_FOLDERS), *named_by(["PATH"])]):
        if not real(str(folder)).startswith(f"{home}/"):
            continue
        yield _installation(folder, home)
        with suppress(OSError):
            links = [each for each in os.scandir(folder) if each.is_symlink()]
            targets = (real(os.path.join(folder, os.readlink(each))) for each in links)
            for target in (Path(each) for each in targets if each.startswith(f"{home}/")):
                is_in_bin = target.parent.name == "bin"
                yield _installation(target.parent, home) if is_in_bin else target


def _installation(folder: Path, home: Path) -> Path:
    """Programs run the code that lies beside their folder, as under nvm or in a virtualenv."""
    is_prefix = folder.parent not in (home, home / ".local") and (folder.parent / "lib").is_dir()
    return folder.parent if is_prefix else folder


def _files(home: Path) -> list[Path]:
    """With those that they include by a plain name."""
    [zsh, *_] = [*named_by(["ZDOTDIR"]), home]
    files = [*(home / name for name in _SHELL_FILES), *(zsh / name for name in _ZSH_FILES)]
    files += [each / "config" if each.name == "git" else each for each in git_settings()]
    files += named_by(["BASH_ENV", "ENV"])
    for file in files:
        with suppress(OSError):
            if not file.is_file():
                continue
            with file.open(encoding="utf-8", errors="replace") as text:
                names = _INCLUSION.findall(text.read(_MOST_READ_BYTES))
            for name in names:
                if _HOME.match(name) or name.startswith(("/", ".git")):
                    path = Path(
                        os.path.normpath(file.parent / _HOME.sub(lambda _: str(home), name))
                    )
                    is_plain = path.is_relative_to(home) and not re.search(r"[$*`(]", str(path))
                    if is_plain and path not in files and len(files) < _MOST_FILES:
                        files.append(path)
    return files
