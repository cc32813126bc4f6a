"""Making checkouts ahead of need, and giving one to a job."""

from collections.abc import Container
from functools import partial

from orchestrator.checkouts.lease import MOST_KEPT, pooled_context, serves_other_commits, set_up
from orchestrator.checkouts.pool import (
    PoolEntry,
    PoolState,
    acquire_first,
    pool_entries,
    pool_folder,
    sweep_pools,
)
from orchestrator.checkouts.reuse import MOST_BYTES, WantedCheckout, has_room, is_large, may_pool
from orchestrator.checkouts.session import JOB_VARIABLES, Session
from orchestrator.jobs.home import Home
from orchestrator.jobs.records import CheckoutSpec, JobRecord, now
from orchestrator.jobs.settings import Settings
from orchestrator.jobs.store import Store
from sandbox.git.registry import HiddenHead, Worktree, move
from sandbox.system.deletion import disk_usage
from sandbox.worktree.reuse import check_out_again, is_untouched, refresh_index

_FEWEST_SPARES = 2  # that are set up, for each repository


def move_plain_spare(home: Home, spec: CheckoutSpec, head: HiddenHead, worktree: Worktree) -> bool:
    """Make `worktree` out of a spare with no setup, and return whether there was one."""
    entries = pool_entries(home, pool_folder(home, spec.repository))
    if not any(each.note.state and not each.note.state.setup for each in entries):
        return False
    wanted = WantedCheckout(spec, head.commit)
    if not (entry := acquire_first(entries, wanted.has_plain_base)):
        return False
    with entry:
        entry.save(None)
        move(entry.worktree, worktree.path)
    check_out_again(worktree, head, wanted.settings)
    return True


def find_spare(home: Home, wanted: WantedCheckout) -> PoolEntry | None:
    """Return a spare that is set up as wanted. No job waits for one that is still being made."""
    entries = pool_entries(home, pool_folder(home, wanted.spec.repository))
    return acquire_first(entries, partial(_is_ready_spare, wanted))


def _is_ready_spare(wanted: WantedCheckout, entry: PoolEntry) -> bool:
    state = entry.note.state
    is_unused = state and not entry.note.was_leased and is_untouched(state.folder_times)
    return bool(is_unused) and wanted.is_set_up_in(entry, for_checks=False)


def pool_size(
    store: Store,
    settings: Settings,
    job: JobRecord,
    spec: CheckoutSpec,
    failed: Container[str | None],
) -> tuple[int, int]:
    """Return how many checkouts to keep for jobs like this one: set up, and plain.

    One of them is for its checks. `failed` has the setups to leave alone, and "" for none.
    """
    if not may_pool(settings, spec):
        return 0, 0
    for_checks = int(bool(job.check_commands))
    may_be_plain = is_large(spec) and "" not in failed
    if not spec.setup or spec.setup in failed or any(name in spec.setup for name in JOB_VARIABLES):
        return 0, (1 + for_checks) * may_be_plain
    for_jobs = bool(spec.setup_inputs and not job.given_setup)
    spares = max(_FEWEST_SPARES, _at_once(store, job)) * for_jobs
    return spares + for_checks, int(may_be_plain and not for_jobs)


def _at_once(store: Store, job: JobRecord) -> int:
    """Count the repository's latest jobs that were under way along with this one, itself too."""
    return sum(
        other.created_at <= (job.run.finished_at or now())
        and job.created_at <= (other.run.finished_at or now())
        for other in store.find(common_dir=job.common_dir, limit=MOST_KEPT)
    )


def count_current(home: Home, wanted: WantedCheckout, job: JobRecord) -> tuple[int, int]:
    """Count the entries that are set up as wanted, and the plain ones. Remove the others.

    A spare that is younger than the job stays, as it was made for a later one. Those that were
    leased can serve no job, so together they count only as the one for its checks.
    """
    set_up = plain = 0
    leased = set[str | None]()  # their setups
    for entry in pool_entries(home, pool_folder(home, wanted.spec.repository)):
        done = entry.note.state and entry.note.state.setup
        if entry.note.was_leased and done:  # the next lease judges it, by the commit that it wants
            leased.add(done.command or None)
        elif wanted.has_plain_base(entry):
            plain += 1
        elif done and (done.at > job.created_at or _is_ready_spare(wanted, entry)):
            set_up += 1
        else:
            entry.remove()
    for_checks = leased if job.check_commands else ()
    return set_up + ((wanted.spec.setup or "") in for_checks), plain + (None in for_checks)


def make_spare(session: Session, wanted: WantedCheckout, *, with_setup: bool) -> bool:
    """Add a spare of a commit of the user's own. Return False if it fails or is of no use."""
    spec, commit, done = wanted.spec, wanted.commit, None
    if not (wanted.is_reusable and has_room(spec)):
        return False
    if not with_setup and spec.repository.git.text("ls-tree", commit, ".gitmodules"):
        return False  # a submodule records its own path
    with PoolEntry.new(session.home, spec) as entry:
        context = pooled_context(session, spec, entry, commit)
        head = entry.head_for(commit)
        context.checkout.create(head, None, partial(move_plain_spare, session.home, spec, head))
        if with_setup:
            _, done, _ = set_up(context, spec, wanted, is_users_own=True)
            if not (done and (spec.setup_inputs or serves_other_commits(done))):
                return False
        if disk_usage(entry.worktree.path) + (done.installed.size if done else 0) > MOST_BYTES:
            return False
        state = PoolState(commit=commit, checkout_digest=wanted.settings.digest, setup=done)
        state.folder_times = refresh_index(entry.worktree)
        entry.save(state)
    sweep_pools(session.home)
    return True


def users_commit(job: JobRecord) -> str | None:
    """Return the commit that the job began on, if no other job wrote any of it."""
    if job.capture:
        return job.capture.snapshot
    return job.lineage.base if job.repository.is_on_users_ref(job.lineage.base) else None
