"""A cache of job views, which shares the time for reading worktrees among polling screens.

Nothing signals an edit by hand or a new commit on the target. So jobs are read again in turn, and
at once when their record changes.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import SidebranchError, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.review.inspection import try_view
from orchestrator.review.job_view import JobView

_SECONDS_PER_REQUEST = 0.3
_PAUSE_FACTOR = 4  # pause for this many times as long as the last read took
_FORGET_SECONDS = 10  # after a screen last asked


@dataclass
class _CachedView:
    recorded: JobView
    view: JobView
    due_at: float
    asked_at: float

    def is_current(self, recorded: JobView) -> bool:
        """Return whether the record is unchanged, other than by the read that made this view."""
        return recorded.job in (self.recorded.job, self.view.job) and (
            (recorded.under_way, recorded.undoable) == (self.view.under_way, self.view.undoable)
        )


class ViewCache:
    def __init__(self) -> None:
        self._entries: dict[str, _CachedView] = {}

    def read(
        self, context: Context, recorded: Sequence[JobView], *, at_once: bool
    ) -> dict[str, JobView]:
        """Return the views by id, reading those that are due for as long as time allows."""
        start = time.monotonic()
        for job_id, entry in self._entries.copy().items():
            if start - entry.asked_at > _FORGET_SECONDS:
                self._entries.pop(job_id, None)
        known = {each.job.id: self._entry_for(each, start) for each in recorded}
        by_urgency = sorted(known.values(), key=lambda entry: (entry.view.is_read, entry.due_at))
        for each in (entry.recorded for entry in by_urgency if at_once or entry.due_at <= start):
            if (began := time.monotonic()) > start + _SECONDS_PER_REQUEST:
                break
            if view := _read(context, each):
                ended = time.monotonic()
                known[each.job.id] = _CachedView(
                    each, view, ended + _PAUSE_FACTOR * (ended - began), ended
                )
        for entry in known.values():
            entry.asked_at = time.monotonic()
        self._entries.update(known)
        return {job_id: entry.view for job_id, entry in known.items()}

    def _entry_for(self, recorded: JobView, now: float) -> _CachedView:
        if (last := self._entries.get(recorded.job.id)) and last.is_current(recorded):
            return replace(last, recorded=recorded)
        # Reading a huge job slows the server, and so its own diff, which may be asked for next.
        return _CachedView(recorded, recorded, now + recorded.job.files_changed // 1000 * 0.5, now)


def _read(context: Context, recorded: JobView) -> JobView | None:
    try:
        with with_error_codes():
            return try_view(context, recorded.job.id)
    except SidebranchError as fault:  # one damaged job must not break the whole screen
        return replace(recorded, is_read=True, is_damaged=True, blockers=[fault])
