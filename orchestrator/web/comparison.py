"""The screen that compares jobs side by side, and then file by file."""

from contextlib import suppress
from typing import NamedTuple

from orchestrator.errors import SidebranchError
from orchestrator.review.forecast import changes_of
from orchestrator.review.job_view import JobView
from orchestrator.web.job_page import ShownRun, turns_of
from orchestrator.web.notes.findings import Opinion, opinion_of
from orchestrator.web.page_call import Arguments, Html, PageRequest
from sandbox.git.changes import Change
from sandbox.git.client import GitError

_MAX_JOBS = 64
_MAX_FILES = 500


class Compared(Arguments):
    jobs: str = ""


class Column(NamedTuple):
    view: JobView
    turn: ShownRun
    changes: tuple[Change, ...]
    opinion: Opinion | None


def _column(call: PageRequest, view: JobView) -> Column:
    changes: tuple[Change, ...] = ()
    with suppress(GitError):  # purged or expired, and git has collected it
        changes = changes_of(view.job.repository, *view.change) if view.change else ()
    [turn] = turns_of(call.context, view.job, 1)
    return Column(view, turn, changes, opinion_of(call.context.home, view))


def compare(call: PageRequest) -> Html:
    ids = dict.fromkeys(filter(None, call.arguments(Compared).jobs.split(",")))
    if not 0 < len(ids) <= _MAX_JOBS:
        message = f"A comparison takes 1 to {_MAX_JOBS} jobs. Select them in the list."
        raise SidebranchError("INVALID_ARGUMENT", message)
    views = call.views([call.context.store.get(each) for each in ids])
    if call.look:
        call.context.store.mark_seen(view.job for view in views)
    columns = [_column(call, view) for view in views]
    by_path: dict[str, dict[str, tuple[int, Change]]] = {}
    for column in columns:
        for index, change in enumerate(column.changes):
            by_path.setdefault(change.path, {})[column.view.job.id] = index, change
    files = []
    for path, changes in sorted(by_path.items())[:_MAX_FILES]:
        results = {(change.mode, change.blob) for _, change in changes.values()}
        is_same_in_all = len(changes) == len(columns) > 1 and len(results) == 1
        files.append((path, changes, is_same_in_all))
    return Html(
        "compare.html",
        {
            "columns": columns,
            "files": files,
            "more_files": len(by_path) - len(files),
            "name_of": call.name_of,
            "is_complete": all(view.is_read for view in views),
        },
    )
