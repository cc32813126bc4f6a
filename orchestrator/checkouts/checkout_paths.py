"""Paths that name the user's checkout, and the job's own copies of them."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.checkouts.session import CommandContext
from sandbox.git.client import Git
from sandbox.git.registry import source_git_dir

_LARGEST_TEXT = 1 << 20
_LONGEST_PATH = 1000
_HOME = re.compile(r"(~|\$HOME|\$\{HOME\})(?=/)")


class CheckoutPaths:
    """A map from paths in the user's checkout to this one's. `left` collects those with no copy."""

    def __init__(self, context: CommandContext, source: Path) -> None:
        checkout = context.checkout
        self.source, self.left = source, dict[str, None]()
        self._worktree = checkout.worktree
        self._ours = (checkout.spec.worktree_root, checkout.spec.common_dir, checkout.home.root)
        end = r"""(?:/[^\s:;,"'`]*|(?=[:;,"'\r\n]|$))"""
        self._pattern = re.compile(rf"(?:(?<![\w.])|(?<=-[A-Za-z])){re.escape(str(source))}{end}")
        self._is_tracked = cache(self._ask_git)

    @classmethod
    def of(cls, context: CommandContext) -> "CheckoutPaths | None":
        source = context.checkout.spec.live_source
        return cls(context, source) if source else None

    def _ask_git(self, relative: Path) -> bool:
        """Return whether the user's commit has this path, which the job may have deleted."""
        git_dir = source_git_dir(self._worktree.repository, self.source)
        git = Git(git_dir, (f"--git-dir={git_dir}",))
        return git.run("cat-file", "-e", f"HEAD:{relative}", ok=(0, 1, 128)).status == 0

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.source) and not any(map(path.is_relative_to, self._ours))

    def in_worktree(self, path: Path) -> Path:
        return self._worktree.path / path.relative_to(self.source)

    def copy_of(self, path: Path) -> Path | None:
        """Return this checkout's path for one of the user's, even if the job has deleted it."""
        if not self.holds(path):
            return None
        copy = self.in_worktree(path)
        if (
            os.path.lexists(copy)
            or not os.path.lexists(path)
            or self._is_tracked(path.relative_to(self.source))
        ):
            return copy
        if os.access(path, os.X_OK):
            self.left[str(path.relative_to(self.source))] = None
        return None

    def in_text(self, text: str) -> str:
        def replace(found: re.Match[str]) -> str:
            has_copy = self.copy_of(Path(os.path.normpath(found[0])))
            return (
                str(self._worktree.path) + found[0].removeprefix(str(self.source))
                if has_copy
                else found[0]
            )

        return self._pattern.sub(replace, text)

    def in_value(self, value: str) -> str:
        """Redirect the paths in a variable's value, which may also reach the checkout by a link."""
        is_path = os.path.isabs(value) and len(value) < _LONGEST_PATH
        copy = self.copy_of(Path(os.path.realpath(value))) if is_path else None
        return str(copy) if copy and os.pathsep not in value else self.in_text(value)

    def in_command(self, text: str) -> str:
        """Redirect the paths in a shell command, also those that begin with `~`."""
        spaced = re.sub(rf"{re.escape(str(self.source))}(?= )", r"\g<0>/.", expand_home(text))
        redirected = self.in_text(spaced)
        return text if redirected == spaced else redirected

    def is_named_in(self, text: str) -> bool:
        return any(self.holds(Path(found)) for found in self._pattern.findall(expand_home(text)))

    def in_search_path(self, value: str) -> str:
        """Redirect a list such as PATH. A folder with no copy stays, after the place for one."""
        folders = []
        for folder in value.split(os.pathsep):
            real = Path(os.path.realpath(folder))
            if not (os.path.isabs(folder) and self.holds(real)):
                folders.append(folder)
            else:
                folders += [str(self.in_worktree(real)), *([] if self.copy_of(real) else [folder])]
        return os.pathsep.join(folders)

    def in_file(self, path: Path) -> None:
        """Redirect the paths in our copy of an included file or link."""
        if path.is_symlink():
            if copy := self.copy_of(path.readlink()):
                path.unlink()
                path.symlink_to(copy)
        elif (text := read_text(path)) and (aimed := self.in_text(text)) != text:
            with suppress(PermissionError):  # then the warning names it
                path.write_bytes(os.fsencode(aimed))


def read_text(path: Path) -> str:
    """Return a file's text, or "" if it is large, binary or unreadable."""
    with suppress(OSError):
        if (
            path.is_file()
            and path.stat().st_size < _LARGEST_TEXT
            and b"\0" not in (data := path.read_bytes())
        ):
            return os.fsdecode(data)
    return ""


def expand_home(text: str) -> str:
    return _HOME.sub(lambda _: str(Path.home()), text)
