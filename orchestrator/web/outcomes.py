"""What an action has to say when it ends, however long it takes.

A slow action runs in a thread of the server, and every screen that it concerns draws its report.
So the report outlasts the request, a reload and the tab. The work itself is a task, which also
outlasts the server.
"""

import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.errors import SidebranchError, internal_error, with_error_codes
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import Problem
from orchestrator.review.job_view import JobView
from orchestrator.review.listing import latest_step
from orchestrator.review.standing import Tone
from orchestrator.tasks import task

_MOST_ENDED = 10


class Notice(NamedTuple):
    """The result of an action on one job. A `link` is its words and its URL."""

    title: str
    text: str = ""
    tone: Tone = "good"
    warnings: Sequence[Problem] = ()
    link: tuple[str, str] | None = None


Outcomes = dict[str, Notice | SidebranchError]  # by job id


@dataclass
class _SlowAction:
    id: str
    title: str
    job_ids: Sequence[str]
    ended: threading.Event = field(default_factory=threading.Event)
    outcomes: Outcomes = field(default_factory=dict)
    left_as: dict[str, tuple[str, str]] = field(default_factory=dict)
    is_awaited: bool = False  # by the request that began it


class ReportLine(NamedTuple):
    """A job's outcome, once there is one. It `is_older` if the job's files have changed since."""

    view: JobView
    outcome: Notice | SidebranchError | None = None
    is_older: bool = False


class Report(NamedTuple):
    id: str
    title: str
    has_ended: bool
    step: str | None
    lines: list[ReportLine]


def _lines(action: _SlowAction, views: Iterable[JobView]) -> Iterator[ReportLine]:
    """Yield an ended action's outcomes, but none for a job that was since decided or continued."""
    for view in views:
        stage, content = action.left_as.setdefault(view.job.id, (view.stage, view.content))
        if stage == view.stage:
            yield ReportLine(view, action.outcomes[view.job.id], content != view.content)
        else:
            action.left_as[view.job.id] = "", ""  # an undo may bring the same stage back


class SlowActions:
    def __init__(self, context: Callable[[], Context]) -> None:
        self._context = context
        self._actions: dict[str, _SlowAction] = {}

    def start(
        self, title: str, job_ids: Sequence[str], work: Callable[[], Outcomes], *, wait: bool
    ) -> Outcomes | None:
        """Begin `work`. With `wait`, return its outcomes if it ends soon, and keep no report."""
        for each in [each for each in self._all() if each.ended.is_set()][_MOST_ENDED:]:
            self.dismiss(each.id)
        action = _SlowAction(secrets.token_hex(4), title, job_ids, is_awaited=wait)
        self._actions[action.id] = action
        threading.Thread(target=self._run, args=(action, work), daemon=True).start()
        if wait and action.ended.wait(task.PATIENCE_SECONDS):
            self.dismiss(action.id)
            return action.outcomes
        action.is_awaited = False
        return None

    def _run(self, action: _SlowAction, work: Callable[[], Outcomes]) -> None:
        try:
            with with_error_codes():
                action.outcomes = work()
                for view in self._views(action):
                    action.left_as[view.job.id] = view.stage, view.content
        except Exception as error:  # nobody else would hear of it
            refusal = error if isinstance(error, SidebranchError) else internal_error(error)
            action.outcomes = action.outcomes or dict.fromkeys(action.job_ids, refusal)
        finally:
            action.ended.set()

    def _views(self, action: _SlowAction) -> list[JobView]:
        context = self._context()
        return [JobView.of_record(context, context.store.get(each)) for each in action.job_ids]

    def _all(self) -> list[_SlowAction]:
        return list(reversed(self._actions.copy().values()))

    def running_for(self, job_ids: Sequence[str]) -> list[threading.Event]:
        """Return the ends to come of the actions on any of these jobs."""
        found = (each for each in self._all() if not set(each.job_ids).isdisjoint(job_ids))
        return [each.ended for each in found if not each.ended.is_set()]

    def dismiss(self, action_id: str) -> None:
        self._actions.pop(action_id, None)

    def reports(self, job_id: str | None = None) -> list[Report]:
        """Return the reports, newest first: all of them, or those about one job."""
        reports = []
        for action in self._all():
            if action.is_awaited or job_id not in (None, *action.job_ids):
                continue
            has_ended, views = action.ended.is_set(), self._views(action)
            lines = list(_lines(action, views) if has_ended else map(ReportLine, views))
            step = None if has_ended else latest_step(self._context(), action.job_ids)
            if any(job_id in (None, each.view.job.id) for each in lines):
                reports.append(Report(action.id, action.title, has_ended, step, lines))
        return reports
