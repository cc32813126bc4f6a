"""A repository's one worktree for checks, which keeps what setup made and nothing else."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from orchestrator.checkouts.freshness import Wanted, can_set_up_ahead, remade, tracked_in
from orchestrator.checkouts.other_code import bring_included_files
from orchestrator.checkouts.places import (
    Place,
    Ready,
    free_places,
    has_room,
    new_place,
    notes_folder,
)
from orchestrator.checkouts.ports import claim_ports
from orchestrator.jobs.findings import is_dependency
from orchestrator.jobs.models import CheckResult
from orchestrator.runs.checks import failed_setup
from orchestrator.runs.run_context import RunContext
from sandbox.git.client import GitError
from sandbox.git.index import copy_index
from sandbox.git.registry import read_line
from sandbox.landing.destination import unfinished_activity
from sandbox.system.deletion import delete_below, delete_folder
from sandbox.system.locks import try_acquire
from sandbox.worktree.inventory import clear_all_else
from sandbox.worktree.reuse import check_out_again, detach
from sandbox.worktree.spare import MOST_BYTES

SetUpCheckout = tuple[RunContext, list[CheckResult]]  # with the failure of its setup, if any


@contextmanager
def warm_place(context: RunContext, commit: str) -> Iterator[SetUpCheckout | None]:
    """None where there can be none, or while other checks have it."""
    job, home = context.job, context.home
    wanted = Wanted(job, commit) if can_set_up_ahead(context.settings, job) else None
    with ExitStack() as held:
        lock = None
        if wanted and wanted.can_reuse and has_room(job):
            lock = try_acquire(
                home.folder("spares", notes_folder(home, job.repository).name) / "checks"
            )
        if lock is None or wanted is None:
            yield None
            return
        held.enter_context(open(lock, "rb"))
        place, ready = _reuse(context, wanted, held) or (
            held.enter_context(new_place(home, job, for_checks=True)),
            None,
        )
        inside = wanted.stand_in(place, context)
        inside.job.port = claim_ports(home, place.name)
        if not place.worktree.exists:
            inside.workspace.create(commit, on_branch=False, use_spare=True)
        try:
            if not ready:
                bring_included_files(inside)
                if failure := failed_setup(inside):
                    yield inside, failure
                    return
                ready = wanted.after_setup(inside)
            copy_index(place.worktree.git_dir / "index", place.files.root / "index")
            own_settings = _own_settings(place)
            yield inside, []
            is_as_it_was = own_settings == _own_settings(place)
            if is_as_it_was and ready.made.size + ready.installed.size <= MOST_BYTES:
                detach(place.worktree, commit)  # a check may have switched to a branch
                place.save(ready)
        finally:
            if not place.note.ready:
                place.remove()


def _own_settings(place: Place) -> list[str | None]:
    """What a check may have done to git's record of it, beyond HEAD and the index."""
    git_dir = place.worktree.git_dir
    files = ("config.worktree", "info/sparse-checkout")
    return [unfinished_activity(git_dir), *(read_line(git_dir / name) for name in files)]


def _reuse(
    context: RunContext, wanted: Wanted, held: ExitStack
) -> tuple[Place, Ready | None] | None:
    """The warm place, or else a spare. With its note, it is set up."""
    for is_warm_place in (True, False):
        with ExitStack() as search:
            for place in search.enter_context(
                closing(free_places(context.home, wanted.job.repository))
            ):
                if place.note.has_run_checks != is_warm_place:
                    continue
                ready = wanted.can_build_on(place)
                files = wanted.files_after_setup(ready) if ready else None
                if files or is_warm_place:
                    place.note.has_run_checks = True
                    place.save(None)
                    with suppress(GitError, OSError):
                        if (
                            ready
                            and files
                            and _clean(wanted.stand_in(place, context), place, ready, files)
                        ):
                            held.push(search.pop_all())
                            return place, _bring_up_to_date(context, wanted, place, ready, files)
                    place.remove()
    return None


def _clean(inside: RunContext, place: Place, ready: Ready, files: str) -> bool:
    """Whether all that setup made is as it was."""
    repository, root = place.worktree.repository, place.worktree.path
    tracked = tracked_in(repository, files)
    gone = (
        set(tracked_in(repository, ready.files)).difference(tracked) if files != ready.files else ()
    )
    delete_folder(place.files.temporary)
    copy_index(place.files.root / "index", place.worktree.git_dir / "index")
    return clear_all_else(root, ready.made, tracked, gone) and clear_all_else(
        place.files.environment, ready.installed, remade(inside)
    )


def _bring_up_to_date(
    context: RunContext, wanted: Wanted, place: Place, ready: Ready, files: str
) -> Ready | None:
    job, worktree = wanted.job, place.worktree
    [tree] = job.repository.trees(wanted.commit)
    if job.setup_inputs:
        check_out_again(worktree, wanted.commit, wanted.checkout, files if files != tree else None)
        context.events.log(f"[Setup, done ahead: {job.setup}]\n")
        set_up = ready.set_up.model_copy(update={"tree": tree})
        update = {"commit": wanted.commit, "files": files, "set_up": set_up, "folder_times": {}}
        return ready.model_copy(update=update)
    # Such a setup may build from any file, so it runs again, and finds only the dependencies.
    written = set(tracked_in(job.repository, files)).difference(tracked_in(job.repository, tree))
    for name in (*ready.prepared_ignored, *sorted(written)):
        if not is_dependency(worktree.path, name):
            delete_below(worktree.path, name)
    check_out_again(worktree, wanted.commit, wanted.checkout)
    return None
