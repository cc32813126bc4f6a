"""Trying a job without an agent."""

import click

from orchestrator.cli import views
from orchestrator.cli.completion import job_argument
from orchestrator.cli.invocation import Call, command
from orchestrator.cli.progress import checking
from orchestrator.cli.text import ALERT


@command("check")
@job_argument
@click.option(
    "--check",
    "--checks",
    "checks",
    metavar="CMD",
    multiple=True,
    help="Replace the checks given at the start. Repeatable.",
)
def check(call: Call, job: str, checks: tuple[str, ...]) -> int:
    """Run a job's checks again, on a fresh checkout.

    No agent runs. The exit status is 1 unless they all pass.

    Examples:
    sidebranch check fix-login
    sidebranch check fix-login --check "pytest -q tests/auth"
    """
    with checking(call, [job]):
        while (result := call.service.check_job(job, checks=list(checks) or None)).pending:
            pass
    call.result(result)
    if result.job.checks or result.job.warnings:
        call.say(views.title(result.job), *views.checks(result.job), *views.warnings(result.job))
    if result.job.checks_passed is None:
        call.note(f"{ALERT} {views.title(result.job)} has no result. Name a command with --check.")
    return 0 if result.job.checks_passed else 1


@command("exec")
@job_argument
@click.argument("words", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--timeout-seconds",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Default: none; with --json, 45.",
)
def exec_(call: Call, job: str, words: tuple[str, ...], timeout_seconds: float | None) -> int:
    """Run a command, or a shell, in a job's worktree.

    It has the job's environment and confinement, and your terminal. What it changes becomes part
    of the job. The exit status is the command's.

    Examples:
    sidebranch exec fix-login -- pytest -x tests/auth
    sidebranch exec fix-login
    """
    from orchestrator.tasks.command import as_command, exec_in_job

    if not call.as_json:
        context = call.service.context(to_change=True)
        before = context.job(job, to_change=True)
        status = exec_in_job(context, before.id, words, timeout_seconds)
        after = context.store.get(before.id).public()
        after.warnings = [
            each
            for each in after.warnings
            if each not in before.current_warnings and each.code != "CHECKS_STALE"
        ]
        call.note(*views.warnings(after))
        return status
    result = call.service.run_in_job(job, as_command(words), timeout_seconds=timeout_seconds or 45)
    call.result(result)
    return result.exit_code if result.exit_code is not None and result.exit_code >= 0 else 1
