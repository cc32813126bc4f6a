"""Leasing a clean checkout: a commit, the included files, and what setup made of them.

A checkout that was leased before is used again only if all that setup left there is unchanged.
Whatever else it holds is deleted first.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.checkouts.other_code import bring_included_files
from orchestrator.checkouts.pool import (
    PoolEntry,
    PoolState,
    SetupReads,
    SetupState,
    acquire_first,
    pool_entries,
    pool_folder,
    sweep_pools,
)
from orchestrator.checkouts.reuse import MOST_BYTES, WantedCheckout, has_room, may_pool
from orchestrator.checkouts.session import CommandContext, Session
from orchestrator.checkouts.setup import InferredSpec, has_built, run_setup, with_inferred_setup
from orchestrator.checkouts.surroundings import close_pooled_git
from orchestrator.jobs.home import Home, JobFiles
from orchestrator.jobs.models import CheckResult
from orchestrator.jobs.records import CheckoutSpec, now
from orchestrator.jobs.workspace import ManagedCheckout
from sandbox.git.client import GitError
from sandbox.git.index import copy_index
from sandbox.git.registry import HIDDEN_HEAD
from sandbox.git.repository import Repository
from sandbox.git.three_way import changed_paths
from sandbox.system.deletion import delete_folder
from sandbox.system.file_access import Accesses
from sandbox.system.paths import walk
from sandbox.system.process import adopt_orphans
from sandbox.worktree.gather import gather
from sandbox.worktree.reuse import check_out_again, detach, reset_to_inventory, take_inventory

MOST_KEPT = 4  # for each repository: of spares for jobs, and of checkouts that were leased
# What changes in a git directory when a checkout moves to another commit, or is only read.
_VOLATILE = (
    *("index", "sharedindex.", "logs", "reftable"),
    *("HEAD", "ORIG_HEAD", "FETCH_HEAD", HIDDEN_HEAD),
)


@dataclass(frozen=True)
class Lease:
    """A leased checkout. `files` is the tree that it holds, and `tracked` that tree's paths."""

    context: CommandContext
    spec: CheckoutSpec
    files: str
    tracked: list[str]
    failed_setup: CheckResult | None = None

    @property
    def is_usable(self) -> bool:
        return not self.failed_setup or isinstance(self.spec, InferredSpec)


@contextmanager
def lease(
    session: Session, spec: CheckoutSpec, commit: str, *, is_users_own: bool = False
) -> Iterator[Lease]:
    """Yield a clean checkout of `commit`. Its commands end all descendants of this process."""
    adopt_orphans()
    spec = with_inferred_setup(spec, commit, session.warned)
    wanted = WantedCheckout(spec, commit) if may_pool(session.settings, spec) else None
    entry, state = _take(session.home, wanted) if wanted else (None, None)
    with entry or PoolEntry.new(session.home, spec) as entry:
        context, failure = pooled_context(session, spec, entry, commit), None
        head = entry.head_for(commit)
        if wanted and state and state.setup:
            if spec.setup:
                session.events.log(f"[Setup, done ahead: {spec.setup}]\n")
            files = wanted.files_after(state.setup)
            check_out_again(
                entry.worktree, head, wanted.settings, files if state.setup.written else None
            )
            done: SetupState | None = state.setup.model_copy(update={"files": files})
        else:
            if wanted and state:
                check_out_again(entry.worktree, head, wanted.settings)
            else:
                context.checkout.create(head)
            files, done, failure = set_up(context, spec, wanted, is_users_own=is_users_own)
        delete_folder(entry.files.temporary)
        copy_index(entry.worktree.git_dir / "index", entry.files.root / "index")
        yield Lease(context, spec, files, tracked_in(spec.repository, files), failure)
        if wanted and done and _is_worth_keeping(entry, spec, done):
            detach(entry.worktree, head)  # a check may have switched to a branch
            entry.note.was_leased = True
            entry.save(PoolState(commit=commit, checkout_digest=wanted.settings.digest, setup=done))
    if wanted:
        sweep_pools(session.home)


def pooled_context(
    session: Session, spec: CheckoutSpec, entry: PoolEntry, commit: str
) -> CommandContext:
    checkout = ManagedCheckout(session.home, spec, entry.name, entry.worktree.path)
    return CommandContext(
        session, checkout, commit, partial(close_pooled_git, checkout), is_pooled=True
    )


def _take(home: Home, wanted: WantedCheckout) -> tuple[PoolEntry | None, PoolState | None]:
    """Take the entry that saves the most, and return it with the state that it had."""
    entries = pool_entries(home, pool_folder(home, wanted.spec.repository))
    for entry in sorted(entries, key=lambda each: not each.note.was_leased):
        state = entry.note.state
        if not (state and state.setup and wanted.is_set_up_in(entry, for_checks=True)):
            if entry.note.was_leased:
                entry.remove()
        elif entry.acquire():
            with ExitStack() as held:
                held.enter_context(entry).save(None)
                if _clean(entry, wanted, state.setup):
                    held.pop_all()
                    return entry, state
    if not (plain := acquire_first(entries, wanted.has_plain_base)):
        return None, None
    state = plain.note.state
    plain.save(None)
    return plain, state


def _clean(entry: PoolEntry, wanted: WantedCheckout, done: SetupState) -> bool:
    """Delete all that setup did not make, and return whether the rest is as setup left it."""
    repository, git_dir = wanted.spec.repository, entry.worktree.git_dir
    try:
        files = wanted.files_after(done)
        tracked = tracked_in(repository, files)
        gone = set(tracked_in(repository, done.files)).difference(tracked)
        if entry.note.was_leased:  # a check may have marked files as unchanged there
            copy_index(entry.files.root / "index", git_dir / "index")
        return (
            _git_digest(git_dir) == done.git_digest
            and reset_to_inventory(entry.worktree.path, done.made, tracked, gone)
            and reset_to_inventory(entry.files.environment, done.installed, _remade(entry.files))
        )
    except (GitError, OSError):
        return False


def set_up(
    context: CommandContext,
    spec: CheckoutSpec,
    wanted: WantedCheckout | None,
    *,
    is_users_own: bool,
) -> tuple[str, SetupState | None, CheckResult | None]:
    """Bring the included files into a new checkout, and run setup.

    Return the tree that results, the state by which to use it again, and setup's failure.
    """
    checkout, repository = context.checkout, spec.repository
    [tree] = repository.trees(context.commit)
    bring_included_files(context)
    files, gathered, read, failure = tree, None, Accesses(), None
    if spec.setup:
        options = ("-r", "-d", "-z", "--name-only")
        folders = ["", *repository.git.fields("ls-tree", *options, tree)] if wanted else []
        result, read = run_setup(context, spec, is_users_own=is_users_own, folders=folders)
        failure = None if result.passed else result
        gathered = gather(checkout.worktree, checkout.confinement, exclude=checkout.copied)
        files = gathered.tree
    if failure or not wanted:
        return files, None, failure
    # What setup did to the included files is no edit of a job's.
    with suppress(FileNotFoundError):
        os.utime(checkout.files.included)
    tracked = tracked_in(repository, files)
    written = changed_paths(repository, tree, files) if files != tree else []
    reads = SetupReads(opened=sorted(read.opened.intersection(tracked)), listed=sorted(read.listed))
    done = SetupState(
        command=spec.setup,
        tools_digest=wanted.tools_digest,
        included_digest=wanted.included_digest,
        at=now(),
        reads=reads if read.is_complete else None,
        has_built=bool(gathered and has_built(checkout, gathered, written)),
        files=files,
        written=written,
        ignored=[*gathered.ignored, *gathered.left_out, *gathered.nested] if gathered else [],
        made=take_inventory(checkout.path, tracked),
        installed=take_inventory(checkout.files.environment, _remade(checkout.files)),
        git_digest=_git_digest(checkout.worktree.git_dir),
    )
    return files, done, None


def serves_other_commits(done: SetupState) -> bool:
    return not done.command or (done.reads is not None and not done.has_built)


def _is_worth_keeping(entry: PoolEntry, spec: CheckoutSpec, done: SetupState) -> bool:
    kept = (each for each in pool_entries(entry.home, entry.note_file.parent) if each.note.state)
    return (
        serves_other_commits(done)
        and sum(each.note.was_leased for each in kept) < MOST_KEPT
        and done.made.size + done.installed.size <= MOST_BYTES
        and has_room(spec)
    )


def tracked_in(repository: Repository, tree: str) -> list[str]:
    """Return the paths of a tree's files and folders."""
    return repository.git.fields("ls-tree", "-r", "-t", "-z", "--name-only", tree)


def _remade(files: JobFiles) -> list[str]:
    """Return what each command writes anew in the checkout's environment."""
    return ["bin", *(f"bin/{each.name}" for each in (files.environment / "bin").glob("*"))]


def _git_digest(git_dir: Path) -> str:
    """Return a hash that changes with the worktree's own git settings, or an unfinished merge."""
    found = (
        (path, each.stat(follow_symlinks=False))
        for path, each in walk(git_dir, skip=lambda path: path.startswith(_VOLATILE))
        if not (isinstance(each, OSError) or path.startswith(_VOLATILE) or each.is_dir())
    )
    facts = sorted((path, status.st_size, status.st_mtime_ns) for path, status in found)
    return hashlib.sha256(os.fsencode(repr(facts))).hexdigest()
