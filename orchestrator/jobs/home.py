"""The state folder, and a job's files in it. Standard library only, as the supervisor uses it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SHORT_CHARS = 20


def user_path(variable: str, default: str, name: str) -> Path:
    """Return the path of `name` in our XDG folder, on macOS too, unless it lies in the Library."""
    base = os.environ.get(variable, "").strip() or Path.home() / default
    path = Path(base, "sidebranch", name)
    in_library = Path.home() / "Library/Application Support/sidebranch" / name
    return in_library if os.path.exists(in_library) and not os.path.exists(path) else path


def default_home() -> Path:
    return user_path("XDG_STATE_HOME", ".local/state", "sidebranch.db").parent


class Home(NamedTuple):
    root: Path

    @classmethod
    def find(cls) -> "Home":
        chosen = os.environ.get("SIDEBRANCH_HOME")
        return cls((Path(chosen).expanduser() if chosen else default_home()).resolve())

    def folder(self, *parts: str) -> Path:
        """Return a folder below the root that only its owner can read, and make it if need be."""
        path = self.root.joinpath(*parts)
        if not path.is_dir():
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            for depth in range(1, len(parts) + 1):
                self.root.joinpath(*parts[:depth]).mkdir(0o700, exist_ok=True)
        return path

    @property
    def scratch(self) -> Path:
        """The empty repository of the jobs that have none."""
        return self.root / "scratch.git"

    def caches(self, common_dir: Path) -> Path:
        """Return the folder with the downloads that a repository's checkouts share."""
        import hashlib  # it is large, and the supervisor never gets here

        return self.root / "caches" / hashlib.sha256(os.fsencode(common_dir)).hexdigest()[:16]

    def job_files(self, job_id: str) -> "JobFiles":
        return JobFiles(self.root / "data" / job_id)

    def liveness_lock(self, task_id: str) -> Path:
        """Return the lock that a task's supervisor and runner hold for as long as either lives."""
        return self.folder("live") / f"{task_id}.lock"

    def doorbell(self, task_id: str) -> Path:
        """Return the pipe that tells a task's processes to look at the database."""
        return self.folder("live") / f"{task_id}.bell"

    def job_lock(self, job_id: str) -> Path:
        """Return the lock for reading or changing a settled job's worktree and branch."""
        return self.folder("locks") / job_id

    def signal_change(self) -> None:
        """Wake every waiter, in whichever process."""
        (self.folder("signals") / "changed").touch(0o600)


class JobFiles(NamedTuple):
    """A job's own folder. Runs count from 0."""

    root: Path

    @property
    def activity(self) -> Path:
        return self.root / "activity.log"

    @property
    def included(self) -> Path:
        """The list of files that .worktreeinclude copied, dated when they were last prepared."""
        return self.root / "included"

    @property
    def teardown(self) -> Path:
        """The note that setup has run in the checkout, and its teardown has not."""
        return self.root / "teardown.json"

    @property
    def temporary(self) -> Path:
        """The job's $TMPDIR, to which `tmp` is a link."""
        link = self.root / "tmp"
        with suppress(OSError):
            folder = link.readlink()
            if folder.lstat().st_uid == os.geteuid():  # after a restart, another may have the name
                return folder
        return link

    def make_temporary(self) -> Path:
        """Make $TMPDIR at a short path with no space: scripts bind sockets there, unquoted."""
        import tempfile

        link = self.root / "tmp"
        if (folder := self.temporary) == link:
            parents = [os.path.realpath(each) for each in (tempfile.gettempdir(), "/tmp")]
            if (len(parents[0]) > _SHORT_CHARS or " " in parents[0]) and os.access("/tmp", os.W_OK):
                del parents[0]
            folder = Path(tempfile.mkdtemp(prefix="sb-", dir=parents[0]))
            link.unlink(missing_ok=True)
            link.symlink_to(folder)
        return folder

    @property
    def rescued(self) -> Path:
        """Git data of nested repositories and submodules, which no commit can hold."""
        return self.root / "rescued"

    @property
    def environment(self) -> Path:
        """The checkout's own build folders and virtualenv, which go with its worktree."""
        return (self.root / "environment").resolve()  # a spare's keeps its path, behind a link

    @property
    def home_layer(self) -> Path:
        """What the checkout's commands have written to the home, under bubblewrap."""
        return self.environment / "confinement" / "upper"

    @property
    def command_lock(self) -> Path:
        """The lock that is held while a caller's command runs in the worktree."""
        return self.root / "command.lock"

    @property
    def review_material(self) -> Path:
        """The description of the job that this one reviews."""
        return self.root / "material.txt"

    @property
    def preview_output(self) -> Path:
        return self.root / "preview.log"

    def prompt(self, run: int) -> Path:
        return self.root / f"prompt-{run}.txt"

    def summary(self, run: int) -> Path:
        return self.root / f"summary-{run}.txt"


def private(path: str, flags: int) -> int:
    """Open a file that only its owner may read. Pass this to `open` as its `opener`."""
    return os.open(path, flags, 0o600)


def write_private(path: Path, text: str) -> None:
    with open(path, "w", encoding="utf-8", errors="replace", newline="", opener=private) as file:
        file.write(text)


_MOST_BYTES = 16 << 20


def append_activity(path: Path, text: str) -> None:
    with open(path, "ab", opener=private) as file:
        room = _MOST_BYTES - os.fstat(file.fileno()).st_size
        if room > 0:
            data = text.encode(errors="replace")
            full = b"\n[The log is at its limit of 16 MiB. The job goes on.]\n"
            file.write(data if len(data) < room else data[:room] + full)


def log_tail(path: Path, most_bytes: int, after: int = 0) -> str:
    """Return the end of the log, but nothing from before the offset `after`."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(after, os.fstat(file.fileno()).st_size - most_bytes))
        return file.read().decode(errors="replace")
    return ""
