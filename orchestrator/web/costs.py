"""The page's chart of costs in a period, by day, agent and repository."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, NamedTuple

from orchestrator.jobs.spending import spending_since
from orchestrator.jobs.store import Store

_MAX_COLUMNS = 54
_COLOURS = 5

Period = Literal["today", "week", "7", "month", "30", "year", "all", "dates"]
PERIODS: dict[Period, str] = {
    "today": "Today",
    "week": "This week",
    "7": "Last 7 days",
    "month": "This month",
    "30": "Last 30 days",
    "year": "This year",
    "all": "All time",
    "dates": "Between dates",
}


def first_day(period: Period, today: date) -> date | None:
    return {
        "today": today,
        "week": today - timedelta(today.weekday()),
        "7": today - timedelta(6),
        "month": today.replace(day=1),
        "30": today - timedelta(29),
        "year": today.replace(month=1, day=1),
    }.get(period)


class Bar(NamedTuple):
    """An agent's share of a column. `bottom` and `height` are fractions of the tallest column."""

    column: int
    day: date
    agent: str
    cost: float
    bottom: float
    height: float


@dataclass(frozen=True)
class Costs:
    first: date
    last: date
    columns: int
    days_per_column: int
    highest: float
    bars: list[Bar]
    agents: dict[str, float]  # highest first
    repositories: dict[str, float]  # likewise
    unknown_runs: int

    def colour(self, agent: str) -> int:
        return min(list(self.agents).index(agent), _COLOURS - 1)


def _highest_first(sums: dict[str, float]) -> dict[str, float]:
    return dict(sorted(sums.items(), key=lambda each: -each[1]))


def costs(store: Store, first: date | None, last: date, repository: str, agent: str) -> Costs:
    """Sum the costs from `first`, or the first run, to `last`. An empty filter matches all."""
    rows = [
        row
        for row in spending_since(store, first or date.min)
        if row.day <= last.isoformat() and repository in ("", row.repo) and agent in ("", row.agent)
    ]
    first = first or (date.fromisoformat(rows[0].day) if rows else last)
    days = max((last - first).days + 1, 1)
    step = math.ceil(days / _MAX_COLUMNS)
    agents, repositories = defaultdict[str, float](float), defaultdict[str, float](float)
    shares, totals = defaultdict[tuple[int, str], float](float), defaultdict[int, float](float)
    for row in rows:
        if row.cost_usd:
            column = (date.fromisoformat(row.day) - first).days // step
            agents[row.agent] += row.cost_usd
            repositories[row.repo] += row.cost_usd
            shares[column, row.agent] += row.cost_usd
            totals[column] += row.cost_usd
    highest, stacked, bars = max(totals.values(), default=0), defaultdict[int, float](float), []
    for (column, name), cost in sorted(shares.items()):
        day = first + timedelta(column * step)
        bars.append(Bar(column, day, name, cost, stacked[column], cost / highest))
        stacked[column] += cost / highest
    return Costs(
        first=first,
        last=last,
        columns=math.ceil(days / step),
        days_per_column=step,
        highest=highest,
        bars=bars,
        agents=_highest_first(agents),
        repositories=_highest_first(repositories),
        unknown_runs=sum(row.unknown_runs for row in rows if row.agent != "shell"),  # it has none
    )
