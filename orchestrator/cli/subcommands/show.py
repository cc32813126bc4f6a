"""The commands that only read jobs: show, log, path and compare."""

import os
from typing import Literal

import click

from orchestrator.cli import text, views
from orchestrator.cli.completion import job_argument, jobs_argument
from orchestrator.cli.invocation import CommandCall, command, cursor_option
from orchestrator.cli.layout import table
from orchestrator.cli.text import dim, line, safe
from orchestrator.jobs.models import LogPage
from orchestrator.review.results import ComparedFile
from orchestrator.review.triage import Triage


@command("show")
@job_argument
@cursor_option
def show(call: CommandCall, job: str, cursor: str | None) -> None:
    """Review a job: summary, files, checks and warnings.

    Examples:
    sidebranch show fix-login
    sidebranch show 3f2a --json
    """
    review = call.service.review_job(job, cursor=cursor)
    call.result(review)
    call.say(*views.review(review, call.reference(review.job.id), with_prompt=True))
    if not call.is_piped:
        call.say(*views.next_steps(call, review))


@command("log")
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job settles.")
@click.option(
    "--part",
    type=click.Choice(["activity", "summary", "prompt"]),
    default="activity",
    help="Default: activity.",
)
@cursor_option
def log(
    call: CommandCall,
    job: str,
    follow: bool,
    part: Literal["activity", "summary", "prompt"],
    cursor: str | None,
) -> None:
    """Print what the agent did, step by step.

    Examples:
    sidebranch log fix-login --follow
    sidebranch log fix-login --part summary
    """
    from orchestrator.cli.progress import frames, log_pages

    if call.as_json and not follow:
        call.result(call.service.get_job_log(job, part=part, cursor=cursor))
        return
    context = call.service.context()
    job_id = context.job(job).id
    page = LogPage(text="", next_cursor=cursor or "0")
    for _ in frames(call):
        assert page.next_cursor
        for page in log_pages(context, job_id, part, page.next_cursor):  # noqa: B020
            if page.text or page.next_cursor is None:
                call.result(page)
            if not call.as_json:
                click.echo(safe(page.text), nl=False)
        if page.next_cursor is None or not follow:
            return


@command("path")
@job_argument
def path(call: CommandCall, job: str) -> None:
    """Print the folder of a job's worktree.

    Examples:
    cd "$(sidebranch path fix-login)"
    """
    record = call.service.context().job(job)
    record.require_worktree()
    shown = Triage(call.service.context()).job(record.id) if call.as_json else record.public()
    call.result({"path": shown.worktree, "job": shown.model_dump(mode="json")})
    if not call.as_json:
        click.echo(os.fsencode(record.worktree) if call.is_piped else line(record.worktree))


@command("compare")
@jobs_argument()
def compare(call: CommandCall, jobs: tuple[str, ...]) -> None:
    """Put jobs side by side, those ready to merge first.

    Examples:
    sidebranch compare fix-login-1 fix-login-2
    """
    result = call.service.compare_jobs(list(jobs))
    call.result(result)
    rows = [
        [
            job_id,
            line(job.name),
            views.agent(job),
            views.state(job),
            f"{sum(check.passed for check in job.checks)}/{len(job.checks)}" * bool(job.checks),
            views.decision(job.verdict),
            views.lines_changed(job.insertions, job.deletions),
            views.cost(job),
            text.duration(job.duration_ms),
        ]
        for job, job_id in zip(result.jobs, views.id_cells(call, result.jobs), strict=True)
    ]
    headings = ("ID", "NAME", "AGENT", "STATE", "CHECKS", "VERDICT", "LINES", "COST", "TIME")
    call.say(*table(headings, rows, shrink=(1, 2, 3), right=(7, 8)))
    names = {job.id: call.reference(job.id) for job in result.jobs}
    if result.files:
        call.say("", *_file_matrix(names, result.files))
    if result.more_files:
        call.say(dim(f"and {result.more_files:,} more"))
    for job in result.jobs:
        if job.verdict and job.verdict.findings:
            call.say(*views.verdict(job.verdict, f"Verdict on {line(names[job.id])}"))
    if not call.is_piped:
        first = result.jobs[0]
        name, commands = views.typed(names[first.id]), []
        if first.ready:
            has_rivals = call.service.store.get(first.id).attempt_group
            words = f"merge {name}{' --discard-other-attempts' if has_rivals else ''}"
            commands.append((words, "land the first" + ", and drop the rest" * bool(has_rivals)))
        call.say(*views.steps((f"diff {name}", "read the first"), *commands))


def _file_matrix(names: dict[str, str], files: list[ComparedFile]) -> list[str]:
    rows = [
        [
            line(file.path),
            *(line(file.changes[each]) if each in file.changes else dim("-") for each in names),
            dim("identical") if file.identical and len(file.changes) > 1 else "",
        ]
        for file in files
    ]
    headings = ("FILE", *map(line, names.values()), "")
    return table(headings, rows, paths=(0,), shrink=range(1, len(names) + 1))
