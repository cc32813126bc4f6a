"""What runs have cost, by the local day on which they began."""

from datetime import date
from typing import NamedTuple

from orchestrator.errors import readable
from orchestrator.jobs.records import JobRecord
from orchestrator.jobs.store import Store


class Spending(NamedTuple):
    """`cost_usd` sums the runs whose cost is known, and is None if there are none."""

    day: str
    agent: str
    repo: str
    cost_usd: float | None
    runs: int
    unknown_runs: int


def record_spending(store: Store, job: JobRecord) -> None:
    run = job.run
    if run.start_commit is None:
        return  # no agent began
    day = (run.started_at or job.created_at).astimezone().date().isoformat()
    repo = readable(str(job.repository.root))
    store.database.execute(
        "REPLACE INTO spending VALUES (?, ?, ?, ?, ?, ?)",
        (job.id, len(job.runs) - 1, day, run.agent, repo, run.cost_usd),
    )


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
