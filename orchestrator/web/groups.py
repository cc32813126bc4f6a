"""The boxes of the list: one for each plan, and one for the other jobs of each section."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from orchestrator.review.job_view import JobView
from orchestrator.review.readiness import urgency
from orchestrator.review.standing import Tone
from orchestrator.web.landing import in_landing_order
from orchestrator.web.page_call import PageRequest
from orchestrator.web.signals import SECTIONS, ListSection, section_of


@dataclass(frozen=True)
class Plan:
    """All the jobs of a plan, in the order in which they land."""

    id: str
    views: list[JobView]

    @cached_property
    def steps(self) -> dict[str, int]:
        return {view.job.id: number for number, view in enumerate(self.views, 1)}

    def after(self, view: JobView) -> list[str]:
        """Return the names of the plan's jobs that this one waits for."""
        steps = filter(None, map(self.steps.get, view.job.after))
        return [self.views[step - 1].job.name for step in steps]

    @property
    def tally(self) -> list[tuple[tuple[Tone, str], int]]:
        """Count the jobs by where they stand, the most urgent first."""
        return list(Counter(map(_standing, sorted(self.views, key=_rank))).items())

    @property
    def last_landed(self) -> JobView | None:
        """Return a job of the latest merge that can be undone."""
        landed = (view for view in self.views if view.landing and view.undoable)
        return max(landed, key=lambda view: view.job.touched_at, default=None)


class Group(NamedTuple):
    section: ListSection
    plan: Plan | None
    rows: list[JobView]


def _standing(view: JobView) -> tuple[Tone, str]:
    if view.job.review != "pending" or view.under_way:
        return view.state.tone, view.state.word
    if view.readiness.needs_someone:
        return "busy", "to look at"
    return ("good", "ready") if view.readiness.would_land else ("quiet", "waiting")


def _rank(view: JobView) -> tuple[int, int]:
    section = section_of(view)
    return list(SECTIONS).index(section), urgency(view.public) if section == "decide" else 0


def groups_of(
    call: PageRequest, found: Sequence[str], known: Mapping[str, JobView], *, is_filtered: bool
) -> list[Group]:
    """Arrange the `found` jobs, with those that need someone first. `known` has the open ones."""
    plans: dict[str, Group] = {}
    loose = {name: Group(name, None, []) for name in SECTIONS}
    for view in sorted((known.get(each) or call.recorded(each) for each in found), key=_rank):
        if not (plan_id := view.job.plan):
            loose[section_of(view)].rows.append(view)
        elif plan_id not in plans:
            jobs = in_landing_order(call.context.store.plan(plan_id))
            views = [known.get(job.id) or JobView.of_record(call.context, job) for job in jobs]
            rows = [each for each in views if not is_filtered or each.job.id in found]
            # Those that need nobody keep the order of landing.
            rows.sort(
                key=lambda each: urgency(each.public) if each.readiness.needs_someone else inf
            )
            plans[plan_id] = Group(section_of(view), Plan(plan_id, views), rows)
    groups = [group for group in (*plans.values(), *loose.values()) if group.rows]
    return sorted(groups, key=lambda group: min(map(_rank, group.rows)))
