"""Which pending jobs would conflict, for a list that is drawn every second."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from orchestrator.jobs.records import JobRecord
from orchestrator.review.forecast import conflicts_between, conflicts_with_target, target_tip
from sandbox.git.client import GitError

_SECONDS = 0.25
_PAIRED_JOBS = 50  # the newest of each target: pairs grow with the square


@dataclass
class Forecast:
    """`names` has, by job id, the target and the jobs that it conflicts with."""

    names: dict[str, list[str]] = field(default_factory=dict)
    is_complete: bool = True


def forecast(jobs: Sequence[JobRecord]) -> Forecast:
    """As much as there is time for. Trials are cached, so the next call gets further."""
    found = Forecast()
    deadline = time.monotonic() + _SECONDS
    for job, other, tip in _trials(jobs):
        if time.monotonic() > deadline:
            found.is_complete = False
            break
        with suppress(GitError):  # the job's own page reports damage
            if other is None:
                if job.target and conflicts_with_target(job, tip):
                    found.names.setdefault(job.id, []).append(job.target)
            elif conflicts_between(job, other, tip):
                found.names.setdefault(job.id, []).append(other.name)
                found.names.setdefault(other.id, []).append(job.name)
    return found


def _trials(jobs: Sequence[JobRecord]) -> Iterator[tuple[JobRecord, JobRecord | None, str | None]]:
    by_target: dict[tuple[Path, str | None], list[JobRecord]] = {}
    for job in jobs:
        if not job.scratch:
            by_target.setdefault((job.common_dir, job.target), []).append(job)
    for group in by_target.values():
        try:
            tip = target_tip(group[0])
        except GitError:
            continue
        for job in group:
            yield job, None, tip
        for job, other in combinations(group[:_PAIRED_JOBS], 2):
            # Attempts at one task are meant to exclude each other.
            if not job.attempt_group or job.attempt_group != other.attempt_group:
                yield job, other, tip
