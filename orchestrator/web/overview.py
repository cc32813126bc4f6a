"""The list of jobs."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.review.job_view import JobView
from orchestrator.review.standing import STATES
from orchestrator.web.costs import PERIODS, Period, costs, first_day
from orchestrator.web.groups import groups_of
from orchestrator.web.page_call import Arguments, Count, Html, PageRequest
from orchestrator.web.search import SearchQuery, search
from orchestrator.web.signals import SECTIONS, section_of


def _known_state(name: str) -> str:
    if name and name not in SECTIONS and name not in STATES:
        raise ValueError(f"choose one of {', '.join([*SECTIONS, *STATES])}")
    return name


class Filters(Arguments):
    token: str = ""
    q: Annotated[str, Field(max_length=1000)] = ""
    show: Annotated[str, AfterValidator(_known_state)] = ""
    repo: str = ""
    agent: str = ""
    done: Count = 20  # how many decided jobs to list
    period: Period = "30"
    since: date | Literal[""] = ""
    until: date | Literal[""] = ""

    @property
    def days(self) -> tuple[date | None, date]:
        today = date.today()
        if self.period == "dates":
            return self.since or None, self.until or today
        return first_day(self.period, today), today


def job_list(call: PageRequest) -> Html:
    filters, context = call.arguments(Filters), call.context
    open_views = call.views(context.store.find(only_open=True), with_running=False)
    query = SearchQuery(filters.q.strip(), filters.show, filters.repo, filters.agent)
    found = search(context, open_views, query, filters.done)
    by_id = {view.job.id: view for view in open_views}
    groups = groups_of(call, found.ids, by_id, is_filtered=any(query))
    spent = costs(context.store, *filters.days, filters.repo, filters.agent)
    return Html(
        "list.html",
        {
            "filters": filters,
            "groups": groups,
            "reports": call.slow.reports(),
            "titles": SECTIONS,
            "states": STATES.values(),
            "found": found,
            "is_complete": found.is_complete
            and all(view.is_read for view in open_views if view.job.settled),
            "waiting": sum(section_of(view) in ("decide", "new") for view in open_views),
            "repositories": _short_names([*found.repositories, *spent.repositories, filters.repo]),
            "agents": sorted({*found.agents, *spent.agents, filters.agent} - {""}),
            "attempts": _attempts(view for view in open_views if section_of(view) != "done"),
            "periods": PERIODS,
            "costs": spent,
        },
    )


def _short_names(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its last part, or to itself if another path ends the same."""
    names = {path: PurePath(path).name for path in sorted(paths) if path}
    counts = Counter(names.values())
    return {path: name if counts[name] == 1 else path for path, name in names.items()}


def _attempts(views: Iterable[JobView]) -> dict[str, list[str]]:
    """Return the job ids of each group of attempts, oldest first."""
    groups: dict[str, list[str]] = {}
    for job in (view.job for view in views):
        if job.attempt_group:
            groups.setdefault(job.attempt_group, []).insert(0, job.id)
    return groups
