"""The `list` command."""

import sys
from contextlib import suppress
from typing import Any, get_args

import click

from orchestrator.cli import views
from orchestrator.cli.invocation import CommandCall, command, cursor_option, cwd_option
from orchestrator.cli.text import dim
from orchestrator.jobs.models import Job, ReviewState, Status
from orchestrator.review.listing import find_records
from orchestrator.review.triage import Triage


@command("list")
@click.option("-A", "--all-repos", is_flag=True, help="The jobs of every repository.")
@click.option("--status", type=click.Choice(get_args(Status)), help="Filter the history by status.")
@click.option("--review", type=click.Choice(get_args(ReviewState)), help="Filter it by review.")
@click.option(
    "-L",
    "--limit",
    type=click.IntRange(1, 1_000_000),
    default=300,
    metavar="N",
    help="The most rows to show. Default: 300.",
)
@click.option("-w", "--watch", is_flag=True, help="Keep the table up to date, until Ctrl-C.")
@cursor_option
@cwd_option
def list_jobs(
    call: CommandCall, limit: int, watch: bool, cursor: str | None, **filters: Any
) -> None:
    """List the jobs that run, wait for a decision, or ended unseen.

    Those that need someone come first, with the reason.

    Examples:
    sidebranch list --watch
    sidebranch list --all-repos --review merged
    sidebranch list | cut -f1
    """

    def find() -> tuple[list[Job], bool]:
        """Return the jobs, and whether there are more."""
        context = call.service.context()
        records = find_records(context, **filters, limit=limit + 1)
        jobs = Triage(context).jobs([each.id for each in records[:limit]])
        return jobs, len(records) > limit

    def table(jobs: list[Job], has_more: bool) -> list[str]:
        if not jobs:
            searched = filters["status"] or filters["review"]
            return [dim("No job matches." if searched else "No job runs or waits for a decision.")]
        more = [dim("There are more jobs. Raise --limit to see them.")] * has_more
        rows = views.job_table(call, jobs, with_repo=filters["all_repos"])
        return [*rows, *more, *([] if filters["all_repos"] else views.list_steps(call, jobs))]

    def show() -> None:
        if call.as_json:
            call.result(call.service.find_jobs(**filters, cursor=cursor))
        elif call.is_piped:
            call.say(*map(views.job_fields, find()[0]))
        else:
            call.say(*table(*find()))

    if not watch:
        return show()
    from orchestrator.cli.progress import can_redraw, frames, redrawn

    find()  # raise any error before the screen is taken over
    with suppress(KeyboardInterrupt):
        if can_redraw(sys.stdout) and not call.as_json:
            with redrawn(sys.stdout, keep=True) as draw:
                for _ in frames(call, 1):
                    draw(table(*find()))
        shown = None
        for _ in frames(call, 1):
            states = [(job.id, job.status, job.review, job.reasons) for job in find()[0]]
            if states != shown:
                shown = states
                show()
