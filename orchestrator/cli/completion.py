"""The JOB argument and its shell completion."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from orchestrator.cli.invocation import CommandCall
from orchestrator.errors import SidebranchError, with_error_codes

# An agent may have chosen the name, and bash puts a completion on the line unquoted.
_PLAIN_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)


def complete_job(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """Offer this repository's open jobs: by name, or by id if the name is shared or unsafe."""
    try:
        with with_error_codes():
            context = ctx.ensure_object(CommandCall).service.context()
            jobs = context.store.find(common_dir=context.repository().common_dir, only_open=True)
    except SidebranchError:
        return []
    uses = Counter(job.name for job in jobs)
    items = []
    for job in jobs:
        usable = uses[job.name] == 1 and _PLAIN_WORD.fullmatch(job.name)
        word = job.name if usable and job.name.startswith(typed) else job.id
        if word.startswith(typed):
            items.append(CompletionItem(word, help=f"{job.run.agent}, {job.review or job.status}"))
    return items


job_argument = click.argument("job", shell_complete=complete_job)


def jobs_argument(*, required: bool = True) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    metavar = "JOB..." if required else "[JOB]..."
    return click.argument(
        "jobs", metavar=metavar, nargs=-1, required=required, shell_complete=complete_job
    )
