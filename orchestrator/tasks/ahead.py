"""The process that sets up a repository's spares. It gives way to any setup that is waited for."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.checkouts.freshness import Wanted
from orchestrator.checkouts.places import Refill
from orchestrator.checkouts.setup import is_setup_awaited
from orchestrator.checkouts.supply import SPARES, count_current, make_spare
from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home, write_private
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.settings import load_settings
from orchestrator.jobs.trust import is_present
from orchestrator.jobs.verdict import commands_of
from orchestrator.runs.run_context import RunContext, Stop, Stopped, Unattended, killed
from sandbox.system.locks import try_acquire
from sandbox.system.process import adopt_orphans, spawn_detached, take_lowest_priority

_QUIET_SECONDS = 1
_GIVEN_UP_SECONDS = 3600
_MOST_TRIES = 10  # in one refill, as jobs take spares or their setups cut ours short


def start_setting_up(home: Home, job: JobRecord) -> bool:
    """False if this repository can have no such spares for now."""
    refill = Refill(home, job.repository)
    with suppress(FileNotFoundError):
        is_recent = time.time() - refill.given_up.stat().st_mtime < _GIVEN_UP_SECONDS
        if is_recent and refill.given_up.read_text(encoding="utf-8") == job.commands_digest:
            return False
    began = job.runs[0].started_at or job.created_at
    is_done = refill.done.exists() and refill.done.stat().st_mtime > began.timestamp()
    if is_done or any(run.kind == "follow_up" for run in job.runs):
        return True
    home.folder("spares", refill.lock.parent.name)
    if (lock := try_acquire(refill.lock)) is not None:
        with open(lock, "rb"):
            refill.stop.unlink(missing_ok=True)
            spawn_detached("orchestrator.tasks.ahead", str(home.root), job.id, pass_fds=[lock])
    return True


class _GivingWay(Unattended):
    """A setup that is only suspended, or slow, may hold a cache's lock. So it is ended."""

    def __init__(self, home: Home, refill: Refill) -> None:
        self._home, self._refill = home, refill

    def stop(self) -> Stop | None:
        is_called_off = self._refill.stop.exists() or is_setup_awaited(self._home)
        return killed("SIGKILL") if is_called_off else None

    def await_quiet(self) -> bool:
        """False if the spares are no longer wanted."""
        quiet_since = time.monotonic()
        while time.monotonic() - quiet_since < _QUIET_SECONDS:
            if self._refill.stop.exists() or not self._refill.lock.exists():
                return False
            if self.stop():
                quiet_since = time.monotonic()
            time.sleep(0.05)
        return True


def _set_up_spares(context: Context, job: JobRecord) -> None:
    """On what the job began with, if that is the user's own: setup runs the code that it finds."""
    refill = Refill(context.home, job.repository)
    events = _GivingWay(context.home, refill)
    commit = job.capture.snapshot if job.capture else job.lineage.base
    if not (job.capture or job.repository.is_on_users_ref(commit)):
        return
    for _ in range(_MOST_TRIES):
        if not events.await_quiet():
            return
        settings = load_settings()
        if not (
            settings.spare_worktrees and is_present(context.store, job.repository, commands_of(job))
        ):
            return
        run_context, wanted = RunContext(job, context.home, settings, events), Wanted(job, commit)
        if count_current(run_context, wanted) >= SPARES:
            return refill.done.touch()
        try:
            is_made = make_spare(run_context, wanted)
        except Stopped:
            continue
        except SidebranchError:
            is_made = False
        if not is_made:
            return write_private(refill.given_up, job.commands_digest)


if __name__ == "__main__":
    take_lowest_priority()
    adopt_orphans()
    _context = Context.at(Home(Path(sys.argv[1])))
    _set_up_spares(_context, _context.store.get(sys.argv[2]))
