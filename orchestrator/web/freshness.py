"""Sharing out the time for reading jobs, among screens that ask every second.

An edit by hand or a new commit on the target announces itself to nobody. So jobs are read again in
turn, and at once when their record changes.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.errors import SidebranchError, named_failures
from orchestrator.jobs.context import Context
from orchestrator.review.inspection import glance
from orchestrator.review.job_view import JobView

_SECONDS_FOR_A_REQUEST = 0.3
_REST = 4  # times as long as the last look took
_FORGET_SECONDS = 10  # after a screen last asked


@dataclass
class _Look:
    recorded: JobView
    view: JobView
    due_at: float
    asked_at: float

    def is_of(self, recorded: JobView) -> bool:
        """A look may itself have changed the record."""
        return recorded.job in (self.recorded.job, self.view.job) and (
            (recorded.under_way, recorded.undoable) == (self.view.under_way, self.view.undoable)
        )


class Looks:
    def __init__(self) -> None:
        self._looks: dict[str, _Look] = {}

    def read(
        self, context: Context, recorded: Sequence[JobView], *, at_once: bool
    ) -> dict[str, JobView]:
        """By id. Those for which there was no time are not read yet: the next call gets further."""
        start = time.monotonic()
        for job_id, look in self._looks.copy().items():
            if start - look.asked_at > _FORGET_SECONDS:
                self._looks.pop(job_id, None)
        known = {each.job.id: self._last_look(each, start) for each in recorded}
        in_turn = sorted(known.values(), key=lambda look: (look.view.is_read, look.due_at))
        for each in (look.recorded for look in in_turn if at_once or look.due_at <= start):
            if (began := time.monotonic()) > start + _SECONDS_FOR_A_REQUEST:
                break
            if view := _read(context, each):
                ended = time.monotonic()
                known[each.job.id] = _Look(each, view, ended + _REST * (ended - began), ended)
        for look in known.values():
            look.asked_at = time.monotonic()
        self._looks.update(known)
        return {job_id: look.view for job_id, look in known.items()}

    def _last_look(self, recorded: JobView, now: float) -> _Look:
        if (last := self._looks.get(recorded.job.id)) and last.is_of(recorded):
            return replace(last, recorded=recorded)
        # Reading a huge job slows the server, and so its own diff, which may be asked for next.
        return _Look(recorded, recorded, now + recorded.job.files_changed // 1000 * 0.5, now)


def _read(context: Context, recorded: JobView) -> JobView | None:
    try:
        with named_failures():
            return glance(context, recorded.job.id)
    except SidebranchError as fault:  # of one job, which must not take the screen with it
        return replace(recorded, is_read=True, is_damaged=True, blockers=[fault])
