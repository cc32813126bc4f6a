"""Resetting and removing a job's worktree, in which a person may be at work.

The rule is the same for both: pin what is there, and act only if that is still what is there.
The caller passes what it has `seen`, and so accounted for. Anything else is saved or left alone.
A removal deletes nothing that anybody wrote: it renames the folder.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from orchestrator.errors import SidebranchError
from orchestrator.jobs.findings import is_cache, is_written_after, note_elsewhere
from orchestrator.jobs.records import JobRecord, problem
from orchestrator.jobs.teardown import run_teardown
from orchestrator.jobs.workspace import (
    Workspace,
    WorkspaceContent,
    pin,
    pin_and_warn,
    pins_of,
    stays_detached,
    tip_of,
)
from orchestrator.wording import name_some
from sandbox.git.client import Git, GitError
from sandbox.git.index import index_checksum, reset_index
from sandbox.git.registry import WorktreeEntry, list_worktrees, unregister, worktree_with_branch
from sandbox.git.three_way import changed_paths, with_paths_from
from sandbox.landing.destination import Obstacle, refuse_if_rewritten, unfinished_activity
from sandbox.overlay.lineage import commits_without_overlay, follow_target, without_overlay
from sandbox.system.deletion import delete_folder
from sandbox.system.locks import is_held
from sandbox.system.paths import Stamp, file_stamp, move_if_free, stamp
from sandbox.system.process import spawn_detached
from sandbox.worktree.create import attach, is_on_branch
from sandbox.worktree.delete import RemovalRefused, check_removable, holds_few_files
from sandbox.worktree.gather import WorktreeSnapshot, paths_in
from sandbox.worktree.removed import (
    autostash_of,
    is_written_since,
    move_aside,
    plan_thinning,
    save_reflog,
    thin,
)
from sandbox.worktree.write_files import WorktreeChanged, switch_checkout

# Why a worktree goes. Only one that is discarded may change on the way.
Purpose = Literal["empty", "merged", "unused", "discarded"]

_ATTEMPTS = 5
_SIGNS_OF_WORK = ("NESTED_REPOSITORY", "WORK_ELSEWHERE")


class WorktreeKept(SidebranchError):
    """A refusal to reset or remove a worktree."""

    def __init__(self, reason: str) -> None:
        super().__init__("LOCAL_CHANGES", reason, paths=[])


def _keeps_changing(job: JobRecord) -> WorktreeKept:
    return WorktreeKept(f"{job.worktree} keeps changing. Stop what writes there, then try again.")


def reset_worktree(
    job: JobRecord,
    workspace: Workspace,
    seen: WorkspaceContent,
    head: str,
    files: str | None = None,
    *,
    is_accounted: bool = True,
) -> WorkspaceContent:
    """Put the branch, HEAD and index at `head`, and turn the files that were seen into `files`.

    Later edits to other files stay. Returns what the worktree holds, but for those.
    """
    repository = job.repository
    paths = []
    if seen.gathered and files and repository.trees(files) != [seen.gathered.tree]:
        paths = changed_paths(repository, seen.gathered.tree, files)
    found, accounted = seen, seen if is_accounted else WorkspaceContent(None, None)
    for attempt in range(_ATTEMPTS):
        stamps = {path: file_stamp(job.worktree, path) for path in paths}  # before they are read
        if attempt or paths:
            found = workspace.look()
        pin(job, *_save_unseen_work(job, found, accounted, head, files, paths))
        accounted = found
        with suppress(WorktreeChanged):
            if found.gathered and files and paths:
                _switch_files(job, workspace, found.gathered, files, stamps)
            _move_branch(job, workspace, found, head)
            break
    else:
        raise _keeps_changing(job)
    if not seen.gathered:
        return WorkspaceContent(None, head)
    tree, index_tree = repository.trees(files or seen.gathered.tree, head)
    # With no checksum, the next reset looks again.
    return WorkspaceContent(
        replace(seen.gathered, head=head, tree=tree, index_tree=index_tree, index_checksum=-1), head
    )


def written_files(job: JobRecord, old: str, new: str) -> list[str]:
    """Return the files that `new` changes or adds, except new files in well-known caches."""
    options = ("-r", "-z", "--name-status", "--no-renames", "--diff-filter=d")
    fields = job.repository.git.fields("diff-tree", *options, old, new) if old != new else []
    changes = zip(fields[::2], fields[1::2], strict=True)
    return [path for kind, path in changes if kind != "A" or not is_cache(job.worktree, path)]


def _save_unseen_work(
    job: JobRecord,
    found: WorkspaceContent,
    accounted: WorkspaceContent,
    head: str,
    files: str | None,
    paths: list[str],
) -> list[str]:
    """Name in a warning what a reset would cost. Returns what needs a pin, but no mention."""
    repository, (now, tip), before = job.repository, found, accounted.gathered
    known = {None, head, accounted.tip, before and before.head}
    lost = {
        f"commit {commit[:7]}": commit
        for commit in {tip, now and now.head} - known
        if commit and not repository.is_ancestor(commit, head)
    }
    if now:
        parent = now.head or head
        staged_anyway = (*repository.trees(head, parent), now.tree if paths else None)
        if now.index_tree not in (*staged_anyway, before and before.index_tree):
            lost["what was staged"] = repository.commit(now.index_tree, [parent], "What was staged")
        edited = set(paths).intersection(written_files(job, files, now.tree) if files else ())
        if edited and before:
            edited.intersection_update(written_files(job, before.tree, now.tree))
        if edited:
            name = f"the version of {name_some(sorted(edited))} that was replaced"
            lost[name] = repository.commit(now.tree, [parent], "The files that were replaced")
    pin_and_warn(job, lost)
    trees = {now.index_tree, *([now.tree] if paths else [])} if now else set()
    return list(trees.difference(repository.trees(head)))


def _switch_files(
    job: JobRecord,
    workspace: Workspace,
    now: WorktreeSnapshot,
    files: str,
    stamps: dict[str, Stamp | None],
) -> None:
    """Write `files`. Each old file is moved away, and deleted only if it is the one pinned."""
    repository, root = job.repository, job.worktree
    pinned = set(paths_in(repository, now.tree, stamps)).difference(now.left_out)
    aside, unsaved = workspace.saved / f"replaced-{os.urandom(3).hex()}", []

    def clear(path: str) -> None:
        (aside / path).parent.mkdir(0o700, parents=True, exist_ok=True)
        was_file = file_stamp(root, path)
        is_copy = path in workspace.included and path not in job.made_ignored
        is_copy = is_copy and not is_written_after(root / path, workspace.copied[path])
        os.rename(root / path, aside / path)
        if was_file and path in stamps and stamp(aside / path) != stamps[path]:
            if not move_if_free(aside / path, root / path):
                unsaved.append(path)
            raise WorktreeChanged
        if was_file and (path in pinned or is_copy):
            (aside / path).unlink()
        else:
            unsaved.append(path)

    wanted = with_paths_from(repository, now.tree, files, stamps)
    try:
        switch_checkout(workspace.worktree.checkout, now.tree, wanted, workspace.confinement, clear)
    finally:
        if unsaved:
            note_elsewhere(
                job, f"These were in the way, and are now in {aside}: {name_some(unsaved)}"
            )
        else:
            delete_folder(aside)
            with suppress(OSError):
                aside.parent.rmdir()


def _move_branch(job: JobRecord, workspace: Workspace, found: WorkspaceContent, head: str) -> None:
    now = found.gathered

    def swap() -> None:
        is_stale = now and not _is_as_read(workspace, now)
        if is_stale or not (is_taken or job.repository.swap_ref(job.ref, found.tip, head)):
            raise WorktreeChanged

    # Git lets the user switch to the branch of a detached worktree. It catches up once it is free.
    is_taken = now and stays_detached(job) and _is_checked_out_elsewhere(job)
    if now:
        attach(workspace.worktree, job.branch, head, swap, detached=stays_detached(job))
    else:
        swap()


def _is_checked_out_elsewhere(job: JobRecord) -> bool:
    return worktree_with_branch(job.repository, job.branch) not in (None, job.worktree)


def take_in_commits(workspace: Workspace) -> WorkspaceContent:
    """Read a worktree. Commits on its detached HEAD first move to the branch, less the overlay."""
    job, repository, worktree = workspace.job, workspace.job.repository, workspace.worktree
    now, tip = found = workspace.look()
    if not (now and now.head and tip and stays_detached(job)) or worktree.hidden_head:
        return found
    is_attached = now.branch == job.branch  # by a person, or by an earlier release
    if not (is_attached or (now.branch is None and _has_moved_on(workspace, tip, now.head))):
        return found
    if now.unmerged or unfinished_activity(worktree.git_dir):
        return found
    old, lineage = (
        now.head,
        follow_target(repository, job.lineage, now.head, workspace.separator.target),
    )
    known = repository.merge_base(old, tip_of(job)) or tip_of(job) if is_attached else tip
    head = commits_without_overlay(repository, lineage, old, known)
    pin(job, tip, old, now.index_tree)

    def move_refs() -> None:
        if not _is_as_read(workspace, now):
            raise WorktreeChanged
        worktree.git.run("update-ref", "--no-deref", "HEAD", head, old)
        if not _is_checked_out_elsewhere(job):
            repository.swap_ref(job.ref, tip, head)

    with suppress(WorktreeChanged, GitError):  # a person is at work there: the next reading does it
        if head == old:
            move_refs()
        else:
            staged = without_overlay(repository, lineage, now.index_tree)
            reset_index(worktree.checkout, staged, move_refs)
    return workspace.look()


def _has_moved_on(workspace: Workspace, tip: str, head: str) -> bool:
    """Return whether a detached HEAD went from `tip` to `head` with no checkout on the way."""
    if head == tip:
        return False
    options = ("--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--")
    for line in workspace.worktree.git.text("log", *options).split("\n"):
        commit, _, reason = line.partition(" ")
        if commit == tip or reason.startswith("checkout:"):
            return commit == tip
    return workspace.job.repository.is_ancestor(tip, head)


def _is_as_read(workspace: Workspace, read: WorktreeSnapshot) -> bool:
    """Return whether the index and HEAD are as they were. The branch is the caller's to compare."""
    worktree, branch = workspace.worktree, workspace.job.branch
    if index_checksum(worktree.git_dir / "index") != read.index_checksum:
        return False
    if read.branch == branch and is_on_branch(worktree, branch):
        return True
    query = ("rev-parse", "--verify", "--quiet", "HEAD")
    return Git.at(worktree.git_dir).text(*query, ok=(0, 1)) == (read.head or "")


def reason_to_keep(job: JobRecord, found: WorkspaceContent, purpose: Purpose) -> str | None:
    """Describe any work outside the job's change. Only a discard may remove such work."""
    gathered, tip = found
    if purpose in ("unused", "discarded"):
        return None
    if purpose == "empty" and job.has_begun:
        has_signs = any(each.code in _SIGNS_OF_WORK for each in job.warnings)
        if has_signs or (gathered and job.made_ignored):
            return "It left something that is in no diff."
    if gathered is None:
        return None
    if gathered.unread:
        named = name_some(path[:250] for path in gathered.unread)
        return f"These could not be read: {named}. Fix that, or discard the job."
    if gathered.dirty_submodules:
        return "It holds work inside a submodule. Push that, then discard the job."
    is_followed = tip in (None, gathered.head, job.seen_tip) or tip == tip_of(job)
    if not (is_followed or job.repository.is_ancestor(str(tip), gathered.head or tip_of(job))):
        return f"{job.branch} has commits that its worktree lacks. Merge them, or discard the job."
    return None


def refuse_removal(workspace: Workspace) -> Sequence[WorktreeEntry]:
    """Raise `WorktreeKept` for a folder that is not ours to remove, or a branch that is in use."""
    job, path = workspace.job, workspace.job.worktree
    listed = list_worktrees(job.repository) if job.repository.exists else []
    try:
        check_removable(workspace.worktree, job.worktree_root)
        refuse_if_rewritten(job.repository, job.branch, besides=path)
    except (RemovalRefused, Obstacle) as error:
        raise WorktreeKept(str(error)) from None
    if is_held(workspace.files.command_lock):
        raise WorktreeKept(f"A command still runs in {path}. Let it end, then try again.")
    if os.path.lexists(path) and not (
        workspace.is_made and path.name.endswith(job.spare_name or job.id)
    ):
        raise WorktreeKept(
            f"{path} is not the worktree of job {job.label}. Move it away, then try again."
        )
    for entry in listed:
        if entry.branch == job.branch and entry.path != path:
            step = "Run `git worktree prune`" if entry.is_missing else "Switch that away from it"
            raise WorktreeKept(
                f"{job.branch} is checked out in {entry.path}. {step}, then try again."
            )
    return listed


def remove_worktree(
    job: JobRecord,
    workspace: Workspace,
    seen: WorkspaceContent | None,
    purpose: Purpose,
    record: Callable[[WorkspaceContent], None] = lambda found: None,
    *,
    keep_in: Path,
    measure: bool = False,
) -> int:
    """Pin the worktree's commits and rename its folder into `keep_in`, or raise `WorktreeKept`.

    `seen` is None for a job that can't be read. `record` is told what is to go, just before it
    does. With `measure`, return the bytes freed. The branch is the caller's to delete.
    """
    worktree, listed = workspace.worktree, refuse_removal(workspace)
    if seen and (reason := reason_to_keep(job, seen, purpose)):
        raise WorktreeKept(reason)
    if failure := run_teardown(workspace.home, job.id, job.worktree):
        message = "The teardown failed, so undo what setup did yourself. Its output ends:"
        job.warn(problem("TEARDOWN_FAILED", f"{message}\n{failure[-1000:]}"))
    # A folder that was deleted by hand may have left a detached HEAD behind.
    heads = [each.head for each in listed if each.path == job.worktree and each.head]
    for head in heads if seen and not seen.gathered else ():
        if not job.repository.is_ancestor(head, (seen and seen.tip) or tip_of(job)):
            pin_and_warn(job, {"the HEAD of its deleted folder": head})
    is_small = measure or holds_few_files(worktree)

    def is_as_read(read: WorktreeSnapshot) -> bool:
        # In the end a new reading must do: a network disk's clock may be ahead of ours.
        looks_at_times = purpose != "discarded" and attempt < 2
        is_edited = looks_at_times and is_written_since(keep_in / "files", read)
        return not is_edited and _is_as_read(workspace, read)

    for attempt in range(_ATTEMPTS):
        if not seen:
            found = _salvage(job, heads)
        else:  # with no undo for an empty job, its ignored files are looked at again too
            found = workspace.look() if attempt or purpose == "empty" else seen
            _pin_or_refuse(job, workspace, seen, found, purpose)
        if (gathered := found.gathered) and gathered.unread:
            gathered, found = None, WorkspaceContent(None, found.tip)
        if not gathered and worktree.exists:
            message = f"It could not be read whole, and is kept for 30 days in {keep_in / 'files'}."
            job.warn(problem("WORKTREE_KEPT", message))
        reproducible = workspace.reproducible(gathered) if gathered else None
        if gathered:  # git's record of the worktree goes, and may be all that keeps these
            if commits := save_reflog(worktree, keep_in) if purpose != "empty" else ():
                pin(job, *commits)
            if stash := autostash_of(worktree):
                pin_and_warn(job, {"the edits that a rebase has stashed": stash})
        record(found)
        with suppress(WorktreeChanged):
            move_aside(worktree, keep_in, partial(is_as_read, gathered) if gathered else None)
            break
    else:
        raise _keeps_changing(job)
    if written := forget_worktree(workspace):
        place = workspace.saved_home
        note_elsewhere(job, f"What it wrote to its home is now in {place}: {name_some(written)}")
    if reproducible:
        plan_thinning(keep_in, reproducible)
        if is_small:
            return thin(keep_in)
        spawn_detached("sandbox.trash", str(job.worktree_root))
    return 0


def _pin_or_refuse(
    job: JobRecord,
    workspace: Workspace,
    seen: WorkspaceContent,
    found: WorkspaceContent,
    purpose: Purpose,
) -> None:
    """Pin what was `found`, or raise if the decision that was made on `seen` no longer holds."""
    if found.gathered and found is not seen:
        workspace.note(job, found.gathered)
    if _objects(found) != _objects(seen) and purpose != "discarded":
        raise WorktreeKept("It was edited just now. Review and merge that too.")
    if reason := reason_to_keep(job, found, purpose):
        raise WorktreeKept(reason)
    pin(job, *_objects(seen), *_objects(found))
    if purpose != "empty":
        pins_of(job).sync()


def forget_worktree(workspace: Workspace) -> list[str]:
    """Drop git's record of a worktree whose folder has gone, and what was built for it.

    The files that were written to its home are saved instead. Returns their names.
    """
    written = workspace.written_to_home()
    with suppress(OSError):  # if they can't be saved, they stay until a purge
        for path in written:
            workspace.saved.mkdir(0o700, parents=True, exist_ok=True)
            (saved := workspace.saved_home / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(workspace.files.home_layer / path, saved)
        delete_folder(workspace.files.environment)
    if not workspace.worktree.exists:
        unregister(workspace.worktree)
    return written


def _objects(found: WorkspaceContent) -> list[str]:
    gathered = found.gathered
    inside = (gathered.head, gathered.tree, gathered.index_tree) if gathered else ()
    return [each for each in (found.tip, *inside) if each]


def _salvage(job: JobRecord, heads: list[str]) -> WorkspaceContent:
    """Pin the commits of a damaged job. Return no tip if that fails, so that the branch stays."""
    with suppress(GitError):
        tip = job.repository.resolve(job.ref) if pins_of(job).exist else None
        if commits := list(filter(None, (tip, *map(job.repository.resolve, heads)))):
            pins_of(job).add(*commits)
        return WorkspaceContent(None, tip)
    return WorkspaceContent(None, None)
