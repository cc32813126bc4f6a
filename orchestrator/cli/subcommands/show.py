"""The commands that only read jobs: show, log, path and compare."""

import os
from typing import Literal

import click

from orchestrator.cli import text, views
from orchestrator.cli.completion import job_argument, jobs_argument
from orchestrator.cli.invocation import CommandCall, command, cursor_option
from orchestrator.cli.layout import table
from orchestrator.cli.text import cyan, dim, line, safe
from orchestrator.jobs.models import Job, LogPage
from orchestrator.review.results import ComparedFile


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
    call.say(*views.review(review, with_prompt=True))
    if not call.is_piped:
        call.say(*views.next_steps(review.job, review))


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
    shown = record.public()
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
            cyan(job.id),
            line(job.name),
            views.agent(job),
            views.state(job, result.blocked_by.get(job.id, ())),
            f"{sum(check.passed for check in job.checks)}/{len(job.checks)}" * bool(job.checks),
            views.decision(job.verdict),
            views.lines_changed(job.insertions, job.deletions),
            views.cost(job),
            text.duration(job.duration_ms),
        ]
        for job in result.jobs
    ]
    headings = ("ID", "NAME", "AGENT", "STATE", "CHECKS", "VERDICT", "LINES", "COST", "TIME")
    call.say(*table(headings, rows, shrink=(1, 2), right=(7, 8)))
    for job_id, codes in result.blocked_by.items():
        call.say(f"{text.CROSS} {cyan(job_id)} can't merge yet: {', '.join(codes)}")
    if result.files:
        call.say("", *_file_matrix(result.jobs, result.files))
    if result.more_files:
        call.say(dim(f"and {result.more_files:,} more"))
    for job in result.jobs:
        if job.verdict and job.verdict.findings:
            call.say(*views.verdict(job.verdict, f"Verdict on {job.id}"))
    if not call.is_piped:
        call.say(
            *views.steps(
                ("diff JOB", "read one"),
                ("merge JOB --discard-other-attempts", "land it, and drop the rest"),
            )
        )


def _file_matrix(jobs: list[Job], files: list[ComparedFile]) -> list[str]:
    rows = [
        [
            line(file.path),
            *(line(file.changes[job.id]) if job.id in file.changes else dim("-") for job in jobs),
            dim("identical") if file.identical and len(file.changes) > 1 else "",
        ]
        for file in files
    ]
    return table(("FILE", *(job.id for job in jobs), ""), rows, paths=(0,))
