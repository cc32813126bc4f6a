"""The one way to run git.

Every call names its directory, drops the caller's repository variables, runs no hook and has no
terminal to prompt on. Paths cross as `os.fsdecode` strings, so any file name survives.
"""

import os
import signal
import subprocess
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from sandbox.system.process import signal_group

# From `git rev-parse --local-env-vars`: inherited, they would aim git at another repository.
REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)
_PATHSPEC_VARIABLES = ("GIT_GLOB_PATHSPECS", "GIT_ICASE_PATHSPECS", "GIT_NOGLOB_PATHSPECS")
_UNWANTED = (*REPOSITORY_VARIABLES, *_PATHSPEC_VARIABLES, "GIT_LITERAL_PATHSPECS", "GIT_DIFF_OPTS")
# Every hook event that our commands can fire.
_HOOK_EVENTS = (
    "reference-transaction",
    "post-index-change",
    "post-checkout",
    "pre-push",
    "pre-auto-gc",
)
_SETTINGS = (
    "core.hooksPath=/dev/null",  # even `add` and `update-ref` fire hooks
    *(f"hook.{event}.enabled=false" for event in _HOOK_EVENTS),  # those that a config defines
    "core.fsmonitor=false",
    "core.filesRefLockTimeout=10000",  # wait out the user's own git instead of failing
    "core.packedRefsTimeout=10000",
    "reftable.lockTimeout=10000",
    "color.ui=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "safe.bareRepository=all",  # we run git in the common directory, by name
    "submodule.recurse=false",
)
_OPTIONS = tuple(part for setting in _SETTINGS for part in ("-c", setting))
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": "true"}


class GitError(Exception):
    """Git failed, or could not be run."""

    def __init__(self, command: str, reason: str) -> None:
        super().__init__(f"git {command} failed: {reason}")
        self.reason = reason


class GitTimeout(GitError):
    pass


def load_gitpython() -> ModuleType:
    """Import GitPython, which is slow to load and not needed by every command."""
    try:
        import git
    except ImportError as error:
        raise GitError("version", "git was not found. Install git 2.39 or newer.") from error
    return git


class GitOutput(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes


@dataclass(frozen=True)
class Git:
    """Runs git in `directory`, with `options` before the subcommand and `wrapper` before git."""

    directory: Path
    options: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    wrapper: tuple[str, ...] = ()

    @classmethod
    def at(cls, git_dir: Path) -> "Git":
        return cls(git_dir, (f"--git-dir={git_dir}",))

    def with_env(self, **variables: str) -> "Git":
        return replace(self, env={**self.env, **variables})

    def with_options(self, *options: str) -> "Git":
        return replace(self, options=(*self.options, *options))

    @contextmanager
    def start(self, *args: str) -> Iterator["subprocess.Popen[bytes]"]:
        """Start git with three pipes; it and its helpers are ended if the block leaves first."""
        options = self.options
        if args[0] not in ("version", "config") and lacks_hook_switch():
            keys = self.fields(
                "config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$", ok=(0, 1)
            )
            for key in keys:
                options += ("-c", f"{key.removesuffix('event')}enabled=false")
        gitpython = load_gitpython()
        # GitPython can add variables but not remove them.
        unset = [f"-u{name}" for name in _UNWANTED if name in os.environ and name not in self.env]
        command = [*self.wrapper, *(["env", *unset] if unset else [])]
        command += ["git", "-C", str(self.directory.absolute()), *_OPTIONS, *options, *args]
        try:
            handle = gitpython.Git("/").execute(
                command,
                istream=subprocess.PIPE,
                as_process=True,
                env={**_ENVIRONMENT, **self.env},
                start_new_session=True,
            )
        except gitpython.GitCommandNotFound as error:
            raise GitError(args[0], f"{command[0]} was not found. Install it.") from error
        with handle.proc as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    # SIGTERM lets git remove its lock files.
                    signal_group(process.pid, signal.SIGTERM)

    def run(
        self,
        *args: str,
        stdin: bytes = b"",
        ok: Container[int] = (0,),
        timeout: float | None = None,
    ) -> GitOutput:
        """Run git to its end. An exit status outside `ok` raises `GitError`."""
        with self.start(*args) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                raise GitTimeout(args[0], f"no answer within {timeout:g} s") from None
        if process.returncode not in ok:
            reason = stderr.decode(errors="replace").strip()[-2000:]
            raise GitError(args[0], reason or f"exit status {process.returncode}")
        return GitOutput(process.returncode, stdout, stderr)

    def text(self, *args: str, stdin: bytes = b"", ok: Container[int] = (0,)) -> str:
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok).stdout).removesuffix("\n")

    def fields(self, *args: str, stdin: bytes = b"", ok: Container[int] = (0,)) -> list[str]:
        """Run a `-z` command, and return its NUL-terminated fields."""
        return os.fsdecode(self.run(*args, stdin=stdin, ok=ok).stdout).split("\0")[:-1]

    def holds(self, *args: str) -> bool:
        """Run a command that answers by its exit status, and return True for 0 and False for 1."""
        return self.run(*args, ok=(0, 1)).status == 0


@cache
def lacks_hook_switch() -> bool:
    """Return whether this is git 2.54, whose config hooks must be switched off one by one."""
    return Git(Path("/")).text("version").startswith("git version 2.54.")
