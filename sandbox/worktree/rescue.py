"""Setting aside the git directories of nested repositories, and restoring saved submodules."""

import os
import shutil
from pathlib import Path
from urllib.parse import quote, unquote

from sandbox.confinement.policy import Policy
from sandbox.git.client import Git
from sandbox.git.registry import Worktree, point_at
from sandbox.git.repository import Repository
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import is_folder
from sandbox.worktree.submodules import all_submodules, is_plain_folder, module_at
from sandbox.worktree.write_files import switch_checkout

_FILES_REF = "refs/sidebranch/files"


def move_nested_git_dir(root: Path, path: str, to: Path) -> bool:
    """Move a nested repository's `.git` to `to/nested/PATH/N`, and return whether there was one.

    Left in place, its config would run commands on a person's next git there.
    """
    found = root / path / ".git"
    if not (os.path.lexists(found) and (is_plain_folder(root, path) if path else is_folder(found))):
        return False
    to.mkdir(0o700, parents=True, exist_ok=True)
    place = to / "nested" / quote(os.fsencode(path or "."), safe="").replace(".", "%2E")
    place.mkdir(parents=True, exist_ok=True)
    shutil.move(found, place / str(len(os.listdir(place))))
    return True


def copy_git_dir(source: Path, destination: Path, skip: str | None = None) -> None:
    """Copy a git directory, but for its entry `skip`, over whatever is at `destination`."""
    for folder, folders, files in os.walk(source):
        place = destination / os.path.relpath(folder, source)
        place.mkdir(parents=True, exist_ok=True)
        if skip in folders and folder == str(source):
            folders.remove(skip)
        for name in (*files, *(each for each in folders if Path(folder, each).is_symlink())):
            (place / name).unlink(missing_ok=True)  # objects are read-only
            shutil.copy2(Path(folder, name), place / name, follow_symlinks=False)


def _decode(name: str) -> str:
    return unquote(name, errors="surrogateescape")


def restore_rescued(worktree: Worktree, rescued: Path, confinement: Policy | None = None) -> None:
    """Put back the submodules of a worktree that an earlier release saved in parts, and deleted.

    `submodules/PATH` is a git directory, with the files as a commit. `folders/PATH` has the files
    of one that was never checked out.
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
    copy_git_dir(saved, git_dir, skip="modules")
    Git(Path("/")).run("config", "--file", str(git_dir / "config"), "core.worktree", str(root))
    point_at(root, git_dir)
    if files := repository.resolve(_FILES_REF) or repository.resolve("HEAD"):
        switch_checkout(module, before or repository.empty_tree(), files, confinement)
