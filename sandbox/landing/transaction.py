"""Moving a branch, with the index and files of its checkout, whole or not at all.

1. The new files and index are made in a staging folder. A full disk or a failing filter ends here.
2. git's own locks on the index and the branch are taken, and all is checked to be as planned.
3. The old files are renamed into the staging folder, and the new files and index out of it.
4. The branch moves. That is the moment of landing.

Up to step 4, `roll_back` renames all of it back, also in another process after a crash. The branch
goes last, since an index that lags behind it would make the user's next commit revert the change.
Each step is on the disk before the next begins, so a power cut is no worse than a kill.
"""

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sandbox.git.changes import GITLINK
from sandbox.git.client import Git, GitError
from sandbox.git.index import nul_terminated
from sandbox.git.repository import Checkout, Repository
from sandbox.landing.checkout_update import CheckoutUpdate, copy_users_index, with_index
from sandbox.landing.destination import Obstacle, unfinished_activity
from sandbox.system.deletion import delete_folder
from sandbox.system.paths import file_stamp, is_folder, move_if_free, parents_of, stamp, sync
from sandbox.system.process import is_open_in_git

LOCK_SECONDS = 10.0
_DYING_SECONDS = 2.0
_FEW_PATHS = 50  # git matches each against the whole index


class ConcurrentChange(Exception):
    """The branch, the index or a file changed since the plan was made. Roll back and plan again."""


class RefMove(NamedTuple):
    """A branch's commit before and after; None where it does not exist."""

    old: str | None
    new: str | None


@dataclass(frozen=True)
class LandingTransaction:
    """A move of a branch and its checkout. Store it first, since recovery needs only this.

    `git_dir` and `root` are those of the branch's checkout, or None if it has none. `branch` is
    "HEAD" for a change of files alone, in a checkout that need not be on a branch.
    """

    name: str
    branch: str
    git_dir: Path | None = None
    root: Path | None = None

    @classmethod
    def on(cls, name: str, branch: str, checkout: Checkout | None) -> "LandingTransaction":
        name = f"sidebranch-{name}"
        return cls(name, branch, checkout.git_dir, checkout.root) if checkout else cls(name, branch)

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def _notes(self) -> Path:
        assert self.git_dir
        return self.git_dir / self.name

    @property
    def _staging(self) -> Path:
        """Return the staging folder, on the files' own file system so that renames work."""
        assert self.git_dir and self.root
        if self.git_dir.parent == self.root and not self.git_dir.is_mount():
            return self._notes / "files"
        return self.root / f".{self.name}"

    def lock_index(self) -> None:
        """Take git's index lock, as a link whose text shows a recovery that it is ours."""
        deadline = time.monotonic() + LOCK_SECONDS
        while self.git_dir and not self._holds_lock():
            lock = self.git_dir / "index.lock"
            try:
                lock.symlink_to(self.name)
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise Obstacle(
                        f"Another git command is at work in {self.root}. Let it finish,"
                        f" or delete {lock} if none runs. Then try again."
                    ) from None
                time.sleep(0.002)

    def _holds_lock(self) -> bool:
        with suppress(OSError):
            return bool(self.git_dir and os.readlink(self.git_dir / "index.lock") == self.name)
        return False

    def unlock_index(self) -> None:
        if self.git_dir and self._holds_lock():
            (self.git_dir / "index.lock").unlink()

    def carry_out(
        self,
        repository: Repository,
        move: RefMove | None,
        update: CheckoutUpdate | None,
        reason: str,
    ) -> None:
        """Move the branch, index and files. After an exception, `roll_back` unless `has_landed`."""
        checkout = Checkout(
            repository, self.git_dir or repository.common_dir, self.root, "", None, self.branch
        )
        git = checkout.git
        if update:
            self._stage(git, update)
            self.lock_index()
        with _ref_transaction(git, self._ref, move, reason) if move else nullcontext():
            if update:
                self._verify(git, update)
                self._swap_files(update)
                self._swap_index(git, update)
        if move:
            sync([repository.common_dir / self._ref, repository.common_dir / "reftable"])
        if update:
            (self._notes / "landed").touch()
            self.unlock_index()

    def _stage(self, git: Git, update: CheckoutUpdate) -> None:
        assert self.git_dir and self.root
        notes, staging = self._notes, self._staging
        notes.mkdir()
        staging.mkdir()
        (staging / ".gitignore").write_text("*\n", encoding="ascii")
        (staging / "old").mkdir()
        (staging / "new").mkdir()
        source = with_index(git, notes / "index-new")
        if update.index.before != update.index.after:
            copy_users_index(self.git_dir, notes / "index-old")
            copy_users_index(self.git_dir, notes / "index-new")
            if stamp(self.git_dir / "index") != update.index_stamp:
                raise ConcurrentChange
            source.run("read-tree", "-m", "-i", *update.index)
        written = [edit for edit in update.edits if edit.writes_file]
        if written and not (update.index.before != update.index.after == update.files.after):
            source = with_index(git, notes / "index-files")
            source.run("read-tree", update.files.after)
        if written:
            prefix = [f"--prefix={staging}/new/"]
            if any(Path(edit.path).name == ".gitattributes" for edit in update.edits):
                # The new attributes must hold, and git prefers those of its work tree.
                options = (*source.options, f"--work-tree={staging}/new")
                source, prefix = Git(staging / "new", options, source.env), []
            arguments = ("--ignore-skip-worktree-bits", *prefix, "-z", "--stdin")
            source.run("checkout-index", *arguments, stdin=nul_terminated(e.path for e in written))
        for path, old_mode, new_mode in written:
            was = update.stamps[path]
            if was and old_mode == new_mode and stat.S_ISREG(was[0]):
                (staging / "new" / path).chmod(stat.S_IMODE(was[0]))

        sync(staging / "new" / edit.path for edit in written)

    def _verify(self, git: Git, update: CheckoutUpdate) -> None:
        assert self.git_dir
        if (
            stamp(self.git_dir / "index") != update.index_stamp
            or unfinished_activity(self.git_dir)
            or (
                self.branch != "HEAD"
                and git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) != self._ref
            )
        ):
            raise ConcurrentChange

    def _swap_files(self, update: CheckoutUpdate) -> None:
        assert self.root
        root, old, new = self.root, self._staging / "old", self._staging / "new"
        leaving = [edit.path for edit in update.edits if edit.removes_file]
        coming = [edit.path for edit in update.edits if edit.writes_file]
        submodules = [edit.path for edit in update.edits if edit.new_mode == GITLINK]
        needed = {*submodules, *(p for path in (*coming, *submodules) for p in parents_of(path))}
        emptied = {parent for path in leaving for parent in parents_of(path)}
        emptied.update(edit.path for edit in update.edits if edit.old_mode == GITLINK)
        # On a disk that ignores case, `docs` is found until `Docs` has gone.
        going = {folder.casefold() for folder in emptied - needed}
        missing = sorted(
            folder
            for folder in needed
            if folder.casefold() in going or not _is_real_folder(root, folder)
        )
        stamps = {path: stamp(new / path) for path in coming}
        self._note("files", {"leaving": leaving, "coming": stamps, "folders": missing})

        for number, path in enumerate(leaving):
            if file_stamp(root, path) != update.stamps[path]:
                raise ConcurrentChange
            os.rename(root / path, old / str(number))
            if stamp(old / str(number)) != update.stamps[path]:
                raise ConcurrentChange
        _remove_if_empty(root, emptied - needed)
        for folder in missing:
            if not is_folder(root / folder):
                (root / folder).mkdir()
        for path in coming:
            if not move_if_free(new / path, root / path):
                raise ConcurrentChange
        sync({old, *((root / path).parent for path in (*leaving, *coming, *missing))})

    def _swap_index(self, git: Git, update: CheckoutUpdate) -> None:
        assert self.git_dir
        if update.index.before == update.index.after:
            return
        index = self._notes / "index-new"
        _refresh(with_index(git, index), [edit.path for edit in update.edits if edit.writes_file])
        sync([index, self._notes / "index-old"])
        self._note("index", stamp(index))
        os.rename(index, self.git_dir / "index")
        sync([self.git_dir / "index"])

    def _note(self, name: str, value: object) -> None:
        draft = self._notes / "draft"
        draft.write_text(json.dumps(value), encoding="ascii")
        sync([draft])
        os.rename(draft, self._notes / f"{name}.json")
        sync([self._notes])

    def has_landed(self, repository: Repository, move: RefMove | None) -> bool:
        """Return whether an interrupted landing got as far as taking effect."""
        if self.git_dir and (self._notes / "landed").exists():
            return True
        if move is None:
            return False
        self._clear_ref_locks(repository, move)
        tip = repository.resolve(self._ref)
        if tip in move:
            return tip == move.new
        # Someone has gone on from one of the two.
        holds_old, holds_new = (
            each is None or bool(tip and repository.is_ancestor(each, tip)) for each in move
        )
        if holds_old and holds_new:
            is_forward = move.new and (not move.old or repository.is_ancestor(move.old, move.new))
            return bool(is_forward)
        return holds_new

    def _clear_ref_locks(self, repository: Repository, move: RefMove) -> None:
        """Wait for the git that was moving the branch, and remove its locks if it was killed."""
        lock = repository.common_dir / f"{self._ref}.lock"
        git_dirs = {repository.common_dir, self.git_dir or repository.common_dir}
        table_locks = [each / "reftable" / "tables.list.lock" for each in git_dirs]
        deadline = time.monotonic() + _DYING_SECONDS
        while any(map(stamp, (lock, *table_locks))) and time.monotonic() < deadline:
            time.sleep(0.01)
        for each in table_locks:  # these are empty, but a living git keeps its own open
            if (found := stamp(each)) and not is_open_in_git(each) and stamp(each) == found:
                each.unlink(missing_ok=True)
        with suppress(FileNotFoundError, NotADirectoryError):
            if lock.read_bytes() == f"{move.new}\n".encode():
                lock.unlink()
                if self.git_dir:
                    (self.git_dir / "HEAD.lock").unlink()

    def roll_back(self) -> None:
        """Restore the index and the files that the user has not changed since. Keep the lock."""
        if self.git_dir is None:
            return
        if self._restore_index():
            self._restore_files()
        self._clear()

    def _restore_index(self) -> bool:
        """Restore the old index. Return False if the user broke our lock and built on the new."""
        assert self.git_dir
        index, note = self.git_dir / "index", self._notes / "index.json"
        if not note.exists() or (self._notes / "index-new").exists():
            return True
        if list(stamp(index) or ()) != json.loads(note.read_bytes()):
            return self._holds_lock()  # then an earlier roll-back got this far
        self.lock_index()
        if (self._notes / "index-old").exists():
            os.rename(self._notes / "index-old", index)
        else:
            index.unlink()
        return True

    def _restore_files(self) -> None:
        assert self.root
        root, note = self.root, self._notes / "files.json"
        if not note.exists():
            return
        files = json.loads(note.read_bytes())
        for path, ours in files["coming"].items():
            if list(file_stamp(root, path) or ()) == ours:
                (root / path).unlink()
        _remove_if_empty(root, set(files["folders"]))
        for number, path in enumerate(files["leaving"]):
            original = self._staging / "old" / str(number)
            if stamp(original) and not stamp(root / path):
                with suppress(FileExistsError, NotADirectoryError):
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                    move_if_free(original, root / path)

    def finish(self) -> None:
        """Remove our lock and folders, once the outcome is on record."""
        self.unlock_index()
        if self.git_dir:
            self._clear()

    def _clear(self) -> None:
        # First, so that a half-deleted staging folder is never rolled back from.
        for name in ("files.json", "index.json"):
            (self._notes / name).unlink(missing_ok=True)
        for folder in (self._staging, self._notes):
            delete_folder(folder)


def _refresh(git: Git, paths: list[str]) -> None:
    """Record the new files' times in the index, to spare the user's next git some reading."""
    with suppress(GitError):
        if len(paths) > _FEW_PATHS:
            git.run("update-index", "-q", "--ignore-submodules", "--refresh")
        elif paths:
            git.with_options("--literal-pathspecs").run("add", "--refresh", "--", *paths)


def _is_real_folder(root: Path, path: str) -> bool:
    return all(is_folder(root / each) for each in (*parents_of(path), path))


def _remove_if_empty(root: Path, folders: set[str]) -> None:
    for folder in sorted(folders, reverse=True):
        if _is_real_folder(root, folder):
            with suppress(OSError):
                (root / folder).rmdir()


@contextmanager
def _ref_transaction(git: Git, ref: str, move: RefMove, reason: str) -> Iterator[None]:
    """Lock the ref at its old value during the block, and move it if the block succeeds."""
    old = move.old or "0" * len(move.new or "")
    command = f"update {ref}\0{move.new}\0{old}\0" if move.new else f"delete {ref}\0{old}\0"
    options = ("--no-deref", "--create-reflog", "-m", reason, "-z", "--stdin")
    with git.with_options("-c", "core.fsync=reference").start("update-ref", *options) as process:
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), os.fsencode(f"start\0{command}prepare\0"))
        process.stdout.readline()
        if process.stdout.readline() != b"prepare: ok\n":
            fault = process.stderr.read().decode(errors="replace").strip()
            if git.text("rev-parse", "--verify", "--quiet", ref, ok=(0, 1)) != (move.old or ""):
                raise ConcurrentChange
            raise GitError("update-ref", fault)
        yield
        _, stderr = process.communicate(b"commit\0")
        if process.returncode != 0:
            raise GitError("update-ref", stderr.decode(errors="replace").strip())
