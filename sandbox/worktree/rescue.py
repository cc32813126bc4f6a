"""Saving what no commit of the repository can hold, and bringing it back.

    nested/NAME/N       the git directory of a nested repository, or the Nth at that path
    submodules/NAME     a copy of a submodule's git directory, with its files as a commit
    folders/NAME        the files in a submodule that was never checked out
    earlier/N           the last two, as an earlier worktree of the job left them

NAME is the path in the worktree, percent-encoded.
"""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from sandbox.confinement.policy import Policy
from sandbox.git.client import Git
from sandbox.git.registry import Worktree, point_at, read_line, unregister, write_line
from sandbox.git.repository import Checkout, Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import is_folder
from sandbox.worktree.submodules import all_submodules, is_plain_folder, module_at
from sandbox.worktree.write_files import switch_checkout

_FILES_REF = "refs/sidebranch/files"


def _decode(name: str) -> str:
    return unquote(name, errors="surrogateescape")


@dataclass(frozen=True)
class Rescue:
    """Saves parts of the worktree `root` into the folder `to`."""

    to: Path
    root: Path
    identity: str

    @classmethod
    def of(cls, worktree: Worktree, to: Path) -> "Rescue":
        """Start a rescue. Copies that an earlier worktree left in `to` are moved to `earlier/`."""
        identity = str((worktree.git_dir / "commondir").stat().st_mtime_ns)
        if to.exists() and read_line(to / "worktree") not in (None, identity):
            earlier = to / "earlier" / str(len(list(to.glob("earlier/*"))))
            earlier.mkdir(parents=True)
            for name in ("submodules", "folders", "worktree"):
                with suppress(FileNotFoundError):
                    (to / name).rename(earlier / name)
        return cls(to, worktree.path, identity)

    def move_nested_git_dir(self, checkout: Checkout, path: str) -> bool:
        """Move a nested repository's `.git` away, and return whether there was one.

        Left in place, its config would run commands on a person's next git there.
        """
        assert checkout.root
        found = checkout.root / path / ".git"
        is_nested = os.path.lexists(found) and (
            is_plain_folder(checkout.root, path) if path else is_folder(found)
        )
        if is_nested:
            self._move_git_dir(checkout.root / path)
        return is_nested

    def _move_git_dir(self, folder: Path) -> None:
        place = self._place("nested", folder)
        place.mkdir(exist_ok=True)
        shutil.move(folder / ".git", place / str(len(os.listdir(place))))

    def save_submodule(self, module: Checkout, tree: str | None) -> None:
        assert module.root
        if tree:
            commit = module.repository.commit(tree, [], "The files of the submodule")
            module.repository.set_refs({_FILES_REF: commit})
        self._copy(module.git_dir, self._place("submodules", module.root))

    def save_folder(self, folder: Path) -> None:
        self._copy(folder, self._place("folders", folder))
        if os.path.lexists(folder / ".git"):
            self._move_git_dir(folder)

    def forget_submodule(self, module: Checkout) -> None:
        if module.root and self.to.exists():
            delete_folder(self._place("submodules", module.root))

    def _place(self, kind: str, folder: Path) -> Path:
        self.to.mkdir(0o700, parents=True, exist_ok=True)
        (self.to / kind).mkdir(exist_ok=True)
        write_line(self.to / "worktree", self.identity)
        path = os.path.relpath(folder.resolve(), self.root.resolve())
        return self.to / kind / quote(os.fsencode(path), safe="").replace(".", "%2E")

    def _copy(self, source: Path, place: Path) -> None:
        """Copy a folder to `place`, replacing an earlier copy only once the new one is whole."""
        partial = self.to / "partial"
        delete_folder(partial)
        shutil.copytree(source, partial, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        delete_folder(place)
        partial.rename(place)


def move_aside(worktree: Worktree, to: Path) -> None:
    """Move a worktree that can't be read out of the way, with git's record of it."""
    to.mkdir(0o700, parents=True, exist_ok=True)
    if git_dir := worktree.find_git_dir():
        shutil.copytree(git_dir, to / "record" / git_dir.name, symlinks=True, dirs_exist_ok=True)
    worktree.path.chmod(worktree.path.stat().st_mode | stat.S_IRWXU)  # or it can't be moved
    worktree.path.rename(to / "files")
    unregister(worktree)


def move_back(worktree: Worktree, kept: Path) -> None:
    """Move back a worktree that `move_aside` saved. Safe to repeat after a crash."""
    if not os.path.lexists(kept / "files"):
        return
    for record in kept.glob("record/*") if worktree.repository.exists else ():
        place = worktree.repository.common_dir / "worktrees" / record.name
        shutil.copytree(
            record, place, symlinks=True, dirs_exist_ok=True, copy_function=_replace_file
        )
    worktree.path.parent.mkdir(0o700, parents=True, exist_ok=True)
    (kept / "files").rename(worktree.path)
    delete_folder(kept)


def restore_rescued(worktree: Worktree, rescued: Path, confinement: Policy | None = None) -> None:
    """Put the work in submodules back into a worktree that was just made.

    Nested repositories stay in `rescued`: their files are in the job's commits.
    """
    for saved in sorted(rescued.glob("folders/*")):
        path = _decode(saved.name)
        if is_plain_folder(worktree.path, path) and not os.listdir(worktree.path / path):
            shutil.copytree(saved, worktree.path / path, symlinks=True, dirs_exist_ok=True)
    for saved in sorted(rescued.glob("submodules/*"), key=lambda each: _decode(each.name)):
        path = _decode(saved.name)
        if is_plain_folder(worktree.path, path):
            _restore_submodule(worktree, path, saved, confinement)


def _restore_submodule(
    worktree: Worktree, path: str, saved: Path, confinement: Policy | None
) -> None:
    root = (worktree.path / path).resolve()
    module = next((each for each in all_submodules(worktree.checkout) if each.root == root), None)
    if module:
        before = module.repository.resolve("HEAD")
    elif os.listdir(root):
        return
    else:
        module, before = module_at(worktree.git_dir / "modules" / saved.name, root), None
    git_dir, repository = module.git_dir, Repository(module.git_dir)
    delete_folder(git_dir / "refs")
    # Its own submodules have git directories already, or are restored in their turn.
    shutil.copytree(
        saved,
        git_dir,
        symlinks=True,
        dirs_exist_ok=True,
        copy_function=_replace_file,
        ignore=lambda folder, _: ["modules"] if folder == str(saved) else [],
    )
    Git(Path("/")).run("config", "--file", str(git_dir / "config"), "core.worktree", str(root))
    point_at(root, git_dir)
    if files := repository.resolve(_FILES_REF) or repository.resolve("HEAD"):
        switch_checkout(module, before or repository.empty_tree(), files, confinement)


def _replace_file(source: str, destination: str) -> None:
    Path(destination).unlink(missing_ok=True)  # objects are read-only
    shutil.copy2(source, destination)
