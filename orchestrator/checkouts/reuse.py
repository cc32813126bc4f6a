"""Telling whether a pooled checkout can stand in for a new one."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from functools import cached_property

from orchestrator.checkouts.pool import PoolEntry, PoolState, SetupState
from orchestrator.checkouts.session import JOB_VARIABLES
from orchestrator.checkouts.setup import changes_named_inputs, changes_what_setup_read, words_of
from orchestrator.jobs.records import CheckoutSpec
from orchestrator.jobs.settings import Settings
from sandbox.git.client import GitError
from sandbox.git.index import count_entries
from sandbox.git.registry import source_git_dir
from sandbox.git.three_way import with_paths_from
from sandbox.worktree.include import included_digest
from sandbox.worktree.reuse import CheckoutSettings, checks_out_alike, is_untouched

# By how their names begin, the variables that steer an install.
_INSTALL_VARIABLES = (
    *("NODE_", "NPM_", "PNPM_", "YARN_", "BUN_", "UV_", "PIP_", "POETRY_", "PYTHON", "PYENV_"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "CARGO_", "RUST", "GOOS", "GOARCH", "GOFLAGS", "GOPATH"),
    *("BUNDLE_", "GEM_", "RBENV_", "JAVA_HOME", "MIX_", "CFLAGS", "LDFLAGS"),
)
_RUNTIMES = ("node", "python", "python3", "ruby")  # native modules are built for one version
LARGE_FILES = 2000  # from here on, a checkout takes long enough to make ahead
MOST_BYTES = 2 << 30


def is_large(spec: CheckoutSpec) -> bool:
    return count_entries(source_git_dir(spec.repository, spec.source)) >= LARGE_FILES


def may_pool(settings: Settings, spec: CheckoutSpec) -> bool:
    """Return whether a checkout is worth keeping, and may serve more than one job."""
    is_for_one_job = any(name in (spec.setup or "") for name in JOB_VARIABLES)
    is_slow = (spec.setup and not is_for_one_job) or is_large(spec)
    return bool(settings.spare_worktrees and spec.source and is_slow)


def has_room(spec: CheckoutSpec) -> bool:
    root = spec.worktree_root
    nearest = next(each for each in (root, *root.parents) if each.exists())
    return shutil.disk_usage(nearest).free >= 2 * MOST_BYTES


class WantedCheckout:
    """A checkout of `commit`. Its digests are taken first, so that no later change is missed."""

    def __init__(self, spec: CheckoutSpec, commit: str) -> None:
        self.spec, self.commit = spec, commit
        self.settings = CheckoutSettings.read(spec.repository, spec.source)
        source = spec.live_source
        self.included_digest = included_digest(source, spec.repository) if source else ""

    @property
    def is_reusable(self) -> bool:
        """False if a filter, which a job may have written, would run unconfined at a reuse."""
        return not (self.spec.confined and self.settings.filters)

    @cached_property
    def tools_digest(self) -> str:
        """A hash of the installers and their variables. The rest differs between any two shells."""
        spec = self.spec
        if not spec.setup:
            return repr((spec.confined, spec.source, spec.worktree_root))
        words, search = words_of(spec.setup), os.environ.get("PATH", "").split(os.pathsep)
        variables = {
            name: value
            for name, value in os.environ.items()
            if name.upper().startswith(_INSTALL_VARIABLES) or (name in words and name != "PWD")
        }
        names = sorted(word for word in words.union(_RUNTIMES) if "/" not in word)
        programs = [os.path.realpath(each) for each in map(shutil.which, names) if each]
        facts = [
            sorted(variables.items()),
            list(dict.fromkeys(map(os.path.realpath, filter(os.path.isabs, search)))),
            [(each, os.stat(each).st_mtime_ns) for each in programs],
            [spec.confined, str(spec.source), str(spec.worktree_root), spec.teardown],
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def has_plain_base(self, entry: PoolEntry) -> bool:
        """Return whether the entry has only tracked files, and can be brought to the commit."""
        state = entry.note.state
        is_plain = state and not state.setup and self._checks_out_alike(entry, state)
        return bool(state and is_plain and is_untouched(state.folder_times))

    def is_set_up_in(self, entry: PoolEntry, *, for_checks: bool) -> bool:
        """Return whether a new checkout and setup would leave what the entry has."""
        spec, state = self.spec, entry.note.state
        if not (state and (done := state.setup)):
            return False
        if (done.command, done.included_digest, done.tools_digest) != (
            spec.setup,
            self.included_digest,
            self.tools_digest,
        ) or not self._checks_out_alike(entry, state):
            return False
        if not spec.setup or state.commit == self.commit:
            return True
        options = ("-r", "-z", "--name-status", "--no-renames")
        fields = spec.repository.git.fields("diff-tree", *options, state.commit, self.commit)
        if not (changes := dict(zip(fields[1::2], fields[::2], strict=True))):
            return True
        if (
            done.has_built
            or changes.keys() & done.written
            or changes_named_inputs(spec, [*changes])
        ):
            return False
        if done.reads is None:  # `setup_inputs` is good enough for an agent, and not for a result
            return bool(spec.setup_inputs) and not for_checks
        with suppress(OSError):  # a check has deleted a file
            return not changes_what_setup_read(spec, done.reads, entry.worktree.path, changes)
        return False

    def files_after(self, done: SetupState) -> str:
        """Return the commit's tree with what setup wrote."""
        repository = self.spec.repository
        if not done.written:
            return repository.trees(self.commit)[0]
        return with_paths_from(repository, self.commit, done.files, done.written)

    def _checks_out_alike(self, entry: PoolEntry, state: PoolState) -> bool:
        repository = self.spec.repository
        if not (self.is_reusable and state.checkout_digest == self.settings.digest):
            return False
        try:
            if state.setup and state.setup.written:
                repository.git.run("cat-file", "-e", state.setup.files)
            is_known = entry.worktree.find_git_dir() and entry.worktree.lock_reason is None
            return bool(is_known) and checks_out_alike(repository, state.commit, self.commit)
        except GitError:  # `git gc` has collected it
            return False
