"""The cost of runs, by the local day on which they began."""

from datetime import date
from typing import NamedTuple

from orchestrator.errors import readable
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.store import Store


class Spending(NamedTuple):
    """An agent's runs in a repository on one day. `cost_usd` sums the costs that are known."""

    day: str
    agent: str
    repo: str
    cost_usd: float | None
    runs: int
    unknown_runs: int


def record_spending(store: Store, job: JobRecord) -> None:
    repo = readable(str(job.repository.root))
    # A job that reviews this one has rows of its own.
    reviews = [(-number, run) for number, run in enumerate(job.review_runs, 1)]
    rows = [
        (job.id, number, str(run.started_at.astimezone().date()), run.agent, repo, run.cost_usd)
        for number, run in (*enumerate(job.runs), *reviews)
        if run.started_at and (run.start_commit or run.cost_usd is not None)
    ]
    store.database.executemany("REPLACE INTO spending VALUES (?, ?, ?, ?, ?, ?)", rows)


def spent_today(store: Store) -> float:
    query = "SELECT total(cost_usd) FROM spending WHERE day = ?"
    return float(store.database.execute(query, (date.today().isoformat(),)).fetchone()[0])


def spending_since(store: Store, first_day: date) -> list[Spending]:
    rows = store.database.execute(
        "SELECT day, agent, repository, sum(cost_usd), count(*), count(*) - count(cost_usd)"
        " FROM spending WHERE day >= ? GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
        (first_day.isoformat(),),
    )
    return [Spending(*row) for row in rows]
