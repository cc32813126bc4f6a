"""The task that makes checkouts ahead of need. It has low priority, and any setup stops it."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.checkouts.pool import pool_folder
from orchestrator.checkouts.reuse import WantedCheckout
from orchestrator.checkouts.session import Session
from orchestrator.checkouts.setup import with_inferred_setup
from orchestrator.checkouts.spares import count_current, make_spare, pool_size, users_commit
from orchestrator.checks.hooks import is_checked
from orchestrator.jobs.commands import commands_of, was_trusted_last
from orchestrator.jobs.context import Context
from orchestrator.jobs.records import CheckoutSpec, JobRecord, Warned
from orchestrator.jobs.settings import load_settings
from orchestrator.jobs.store import repository_key
from orchestrator.tasks.events import TaskEvents
from orchestrator.tasks.task import await_task, cancel_refill, latest_task, start_task
from sandbox.git.client import GitError

_GIVEN_UP_SECONDS = 3600
_MOST_CHECKOUTS = 10  # in one refill, as jobs may take them meanwhile


def start_refill(context: Context, job: JobRecord) -> None:
    """Start a refill, unless one runs, or the pool is known to be full."""
    with suppress(GitError, OSError, sqlite3.Error):  # the next job then makes its own worktree
        if not (context.settings.spare_worktrees and job.source):
            return
        spec, key = _spec(job, job.lineage.base), repository_key(job.common_dir)
        last = latest_task(context.store, "refill", key)
        failed = (last.result or {}) if last else {}
        failed = {name: at for name, at in failed.items() if time.time() - at < _GIVEN_UP_SECONDS}
        set_up, plain = pool_size(context.store, context.settings, job, spec, failed)
        has = len(list(pool_folder(context.home, job.repository).glob("*.json")))
        is_known = not set_up or (last and last.request["job_id"] == job.id and not last.error)
        # Found now, since a merge moves the job's base.
        if (has < set_up + plain or not is_known) and (commit := users_commit(job)):
            request = {"job_id": job.id, "commit": commit, "failed": failed}
            start_task(context, "refill", key, [], request)


def _spec(job: JobRecord, commit: str) -> CheckoutSpec:
    return with_inferred_setup(job, commit, Warned()) if is_checked(job) else job


def run_refill(events: TaskEvents) -> None:
    """Fill the pool from what the job began on, if that is the user's own: setup runs its code.

    The result says when each setup failed there, with "" for a plain checkout.
    """
    context, failed = events.context, events.task.request["failed"]
    events.report(failed)
    job, commit = context.store.get(events.task.request["job_id"]), events.task.request["commit"]
    for _ in range(_MOST_CHECKOUTS):
        events.raise_if_stopped()
        settings, spec = load_settings(), _spec(job, commit)
        is_trusted = was_trusted_last(context.store, job.repository, commands_of(job))
        left_alone = {*failed, *[spec.setup] * (not is_trusted)}
        set_up, plain = pool_size(context.store, settings, job, spec, left_alone)
        wanted = WantedCheckout(spec, commit)
        has_set_up, has_plain = count_current(context.home, wanted, job)
        if not (with_setup := has_set_up < set_up) and has_plain >= plain:
            return
        if not make_spare(Session(context.home, settings, events), wanted, with_setup=with_setup):
            failed[spec.setup if with_setup else ""] = time.time()
            events.report(failed)


def stop_refill(context: Context, common_dir: Path) -> None:
    """Stop the repository's refill, wait for its end, and forget that a setup failed there."""
    if task_id := cancel_refill(context, common_dir):
        await_task(context, task_id)
    query = "DELETE FROM tasks WHERE kind = 'refill' AND key = ? AND ended_at"
    context.store.database.execute(query, (repository_key(common_dir),))
