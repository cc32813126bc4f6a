"""Making spares that are set up, and giving one to a job."""

import os
from contextlib import closing
from typing import Literal

from orchestrator.checkouts.freshness import Wanted, can_set_up_ahead
from orchestrator.checkouts.other_code import bring_included_files
from orchestrator.checkouts.places import (
    Place,
    Ready,
    free_places,
    has_room,
    new_place,
    notes_folder,
)
from orchestrator.checkouts.setup import keep_setup_apart, run_setup
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import Settings
from orchestrator.runs.run_context import RunContext
from sandbox.git.three_way import changed_paths
from sandbox.overlay.lineage import Lineage, with_overlay
from sandbox.system.deletion import delete_below, disk_usage
from sandbox.worktree.create import start_branch
from sandbox.worktree.reuse import check_out_again, is_untouched, put_to_rest
from sandbox.worktree.spare import MOST_BYTES

SPARES = 2  # for each repository
Taken = Literal["set up", "to set up again"]


def wants_spares(settings: Settings, job: JobRecord) -> bool:
    return bool(job.setup_inputs) and can_set_up_ahead(settings, job)


def take_spare(context: RunContext, commit: str) -> Taken | None:
    """Make one the job's worktree. No job waits for one that is still being set up."""
    job, home = context.job, context.home
    # An agent finds its conversation by its folder, so a job that has begun keeps its own.
    if job.has_begun or job.has_branch or not wants_spares(context.settings, job):
        return None
    if not any(notes_folder(home, job.repository).glob("*.json")):
        return None
    wanted = Wanted(job, commit)
    for only_current in (True, False):
        with closing(free_places(home, job.repository)) as places:
            for place in places:
                ready = None if place.note.has_run_checks else wanted.can_build_on(place)
                files = wanted.files_after_setup(ready) if ready else None
                if ready and (files or not only_current) and is_untouched(ready.folder_times):
                    _make_jobs_own(context, place)
                    return _bring_up_to_date(context, wanted, ready, files)
    return None


def _make_jobs_own(context: RunContext, place: Place) -> None:
    job = context.job
    place.save(None)  # so that no other job takes it, whatever becomes of this one
    job.worktree, job.spare_name = place.worktree.path, place.name
    job.run.makes_worktree, context.seen = True, None
    context.checkpoint()
    place.hand_over(context.files)


def _bring_up_to_date(
    context: RunContext, wanted: Wanted, ready: Ready, files: str | None
) -> Taken:
    job, workspace, commit = context.job, context.workspace, wanted.commit
    repository = job.repository
    if ready.included_digest != wanted.included_digest:
        for name in workspace.copied:
            delete_below(job.worktree, name)
        context.files.included.unlink(missing_ok=True)
    has_written = files not in (None, *repository.trees(commit))
    check_out_again(workspace.worktree, commit, wanted.checkout, files if has_written else None)
    start_branch(workspace.worktree, job.branch, commit)
    if files is None:
        bring_included_files(context)
        return "to set up again"
    job.prepared_ignored, job.prepared_at = ready.prepared_ignored, ready.set_up.at
    changed = changed_paths(repository, ready.commit, commit) if ready.commit != commit else []
    if has_written or ".gitignore" in map(os.path.basename, changed):
        keep_setup_apart(context, commit)
    [tree] = repository.trees(with_overlay(repository, job.lineage))
    job.set_up = ready.set_up.model_copy(update={"tree": tree})
    context.events.log(f"[Setup, done ahead: {job.setup}]\n")
    return "set up"


def count_current(context: RunContext, wanted: Wanted) -> int:
    """The others are removed, unless they were made for a later job than this one."""
    count = 0
    for place in free_places(context.home, wanted.job.repository):
        if place.note.has_run_checks:
            continue
        ready, noted = wanted.can_build_on(place), place.note.ready
        is_current = ready and wanted.files_after_setup(ready)
        is_later = noted and noted.set_up.at > wanted.job.created_at
        if noted and (is_current or is_later) and is_untouched(noted.folder_times):
            count += 1
        else:
            place.remove()
    return count


def make_spare(context: RunContext, wanted: Wanted) -> bool:
    """False if there is no room for it. A setup that fails raises."""
    if not (wanted.can_reuse and has_room(wanted.job)):
        return False
    with new_place(context.home, wanted.job, for_checks=False) as place:
        inside = wanted.stand_in(place, context)
        inside.job.lineage, inside.job.access = Lineage(wanted.commit, wanted.commit), "edit"
        inside.workspace.create(wanted.commit, on_branch=False, use_spare=True)
        bring_included_files(inside)
        run_setup(inside, str(inside.job.setup))
        ready = wanted.after_setup(inside)
        if disk_usage(place.worktree.path) + ready.installed.size > MOST_BYTES:
            return False
        ready.folder_times = put_to_rest(place.worktree)
        place.save(ready)
    return True
