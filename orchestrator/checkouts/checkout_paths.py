"""Paths that name the user's checkout, and the job's own copies of them."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.jobs.records import JobRecord

_LARGEST_TEXT = 1 << 20
_LONGEST_PATH = 1000
_HOME = re.compile(r"(~|\$HOME|\$\{HOME\})(?=/)")


class CheckoutPaths:
    """`left` collects the folders and programs of which the job has no copy: ignored ones."""

    def __init__(self, job: JobRecord, source: Path, state: Path) -> None:
        self.source, self.left = source, dict[str, None]()
        self._job, self._ours = job, (job.worktree_root, job.common_dir, state)
        end = r"""(?:/[^\s:;,"'`]*|(?=[:;,"'\r\n]|$))"""
        self._pattern = re.compile(rf"(?:(?<![\w.])|(?<=-[A-Za-z])){re.escape(str(source))}{end}")
        self._is_tracked = cache(self._ask_git)

    def _ask_git(self, relative: Path) -> bool:
        name = f"{self._job.lineage.base}:{relative}"
        return self._job.repository.git.run("cat-file", "-e", name, ok=(0, 1, 128)).status == 0

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.source) and not any(map(path.is_relative_to, self._ours))

    def in_worktree(self, path: Path) -> Path:
        return self._job.worktree / path.relative_to(self.source)

    def copy_of(self, path: Path) -> Path | None:
        """Also where the job has deleted it: the user's must not stand in for that."""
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
                str(self._job.worktree) + found[0].removeprefix(str(self.source))
                if has_copy
                else found[0]
            )

        return self._pattern.sub(replace, text)

    def in_value(self, value: str) -> str:
        """A variable may also be one path that leads to the checkout through a link."""
        is_path = os.path.isabs(value) and len(value) < _LONGEST_PATH
        copy = self.copy_of(Path(os.path.realpath(value))) if is_path else None
        return str(copy) if copy and os.pathsep not in value else self.in_text(value)

    def is_named_in(self, text: str) -> bool:
        text = _HOME.sub(lambda _: str(Path.home()), text)
        return any(self.holds(Path(found)) for found in self._pattern.findall(text))

    def in_search_path(self, value: str) -> str:
        """A folder that the job has no copy of stays, behind the place where setup may make one."""
        folders = []
        for folder in value.split(os.pathsep):
            real = Path(os.path.realpath(folder))
            if not (os.path.isabs(folder) and self.holds(real)):
                folders.append(folder)
            else:
                folders += [str(self.in_worktree(real)), *([] if self.copy_of(real) else [folder])]
        return os.pathsep.join(folders)

    def in_file(self, path: Path) -> None:
        """For our own copy of an included file or link."""
        if path.is_symlink():
            if copy := self.copy_of(path.readlink()):
                path.unlink()
                path.symlink_to(copy)
        elif (text := read_text(path)) and (aimed := self.in_text(text)) != text:
            with suppress(PermissionError):  # then the warning names it
                path.write_bytes(os.fsencode(aimed))


def read_text(path: Path) -> str:
    """Nothing of a file that is large, binary or out of reach."""
    with suppress(OSError):
        if (
            path.is_file()
            and path.stat().st_size < _LARGEST_TEXT
            and b"\0" not in (data := path.read_bytes())
        ):
            return os.fsdecode(data)
    return ""
