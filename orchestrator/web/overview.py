"""The list of jobs, and the plot of what they cost."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, NamedTuple

from orchestrator.jobs.own_change import with_present_verdict
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.spending import spending_since
from orchestrator.jobs.store import Store, repository_key
from orchestrator.web.conflicts import forecast
from orchestrator.web.page_call import Arguments, Call, Count, View

_DAYS = 30
_COLOURS = 5
_SEARCHED = 1000  # of the jobs that were decided

Group = Literal["decide", "running", "done"]


class Filters(Arguments):
    token: str = ""
    q: str = ""
    show: Literal[Group, ""] = ""
    repo: str = ""
    agent: str = ""
    done: Count = 20  # how many decided jobs to list


def _group(job: JobRecord) -> Group:
    if not job.settled:
        return "running"
    return "decide" if job.review == "pending" else "done"


def _matches(job: JobRecord, filters: Filters) -> bool:
    facts = (job.id, job.name, job.prompt, job.status, job.review, job.run.agent, job.target)
    text = " ".join(filter(None, facts)).casefold()
    return (
        filters.repo in ("", repository_key(job.common_dir))
        and filters.agent in ("", job.run.agent)
        and all(word in text for word in filters.q.casefold().split())
    )


def job_list(call: Call) -> View:
    filters = call.arguments(Filters)
    store = call.context.store
    undecided = [
        with_present_verdict(call.context, job)
        for job in store.find(only_open=True, undecided=True)
    ]
    is_search = filters.q or filters.repo or filters.agent
    decided = store.find(
        reviews=("empty", "merged", "applied", "published", "discarded"),
        limit=max(_SEARCHED if is_search else 0, filters.done + 1),
    )
    jobs = list({job.id: job for job in undecided + decided}.values())
    groups: dict[Group, list[JobRecord]] = {"decide": [], "running": [], "done": []}
    for job in jobs:
        if _matches(job, filters) and filters.show in ("", _group(job)):
            groups[_group(job)].append(job)
    has_more = len(groups["done"]) > filters.done
    del groups["done"][filters.done :]
    pending = [job for job in undecided if job.settled]
    return View(
        "list.html",
        {
            "filters": filters,
            "groups": groups,
            "has_more": has_more,
            "has_jobs": bool(jobs),
            "waiting": len(pending),
            "repositories": {repository_key(job.common_dir): job.repository.root for job in jobs},
            "agents": sorted({job.run.agent for job in jobs}),
            "attempts": _attempts(undecided),
            "forecast": forecast(pending),
            "costs": costs(store),
        },
    )


def _attempts(jobs: list[JobRecord]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for job in reversed(jobs):
        if job.attempt_group:
            groups.setdefault(job.attempt_group, []).append(job.id)
    return groups


class Bar(NamedTuple):
    """One agent's share of a day; `bottom` and `height` are fractions of the dearest day."""

    column: int
    day: date
    agent: str
    cost: float
    bottom: float
    height: float


@dataclass(frozen=True)
class Costs:
    days: dict[date, float]
    agents: dict[str, float]  # dearest first
    bars: list[Bar]
    unknown_runs: int

    def colour(self, agent: str) -> int:
        return min(list(self.agents).index(agent), _COLOURS - 1)


def costs(store: Store) -> Costs:
    first = date.today() - timedelta(_DAYS - 1)
    days = {first + timedelta(offset): 0.0 for offset in range(_DAYS)}
    agents: dict[str, float] = {}
    shares: dict[tuple[date, str], float] = {}
    unknown = 0
    for row in spending_since(store, first):
        day = date.fromisoformat(row.day)
        if row.agent != "shell":  # which has no cost to know
            unknown += row.unknown_runs
        if row.cost_usd and day in days:
            days[day] += row.cost_usd
            agents[row.agent] = agents.get(row.agent, 0) + row.cost_usd
            shares[day, row.agent] = shares.get((day, row.agent), 0) + row.cost_usd
    highest = max(days.values())
    stacked = dict.fromkeys(days, 0.0)
    bars = []
    for (day, agent), cost in shares.items():
        bars.append(Bar((day - first).days, day, agent, cost, stacked[day], cost / highest))
        stacked[day] += cost / highest
    return Costs(days, dict(sorted(agents.items(), key=lambda x: -x[1])), bars, unknown)
