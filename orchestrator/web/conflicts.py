"""Which pending jobs would conflict, for a list that is drawn every second."""

from collections.abc import Sequence

from orchestrator.jobs.records import JobRecord


def forecast(jobs: Sequence[JobRecord]) -> dict[str, list[str]]:
    return {}
