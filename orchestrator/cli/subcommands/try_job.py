"""Trying a job without an agent: its checks, a command, or its app."""

from collections.abc import Iterator
from contextlib import suppress

import click

from orchestrator.cli import views
from orchestrator.cli.completion import job_argument
from orchestrator.cli.invocation import CommandCall, command
from orchestrator.cli.progress import checking
from orchestrator.cli.text import ALERT, TICK, dim, line, safe
from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import log_tail
from orchestrator.previews.control import Preview, read_preview, start_preview, stop_preview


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
@click.option(
    "--prove",
    is_flag=True,
    help="Also run its tests without its change, and the checks without each hunk.",
)
def check(call: CommandCall, job: str, checks: tuple[str, ...], prove: bool) -> int:
    """Run a job's checks again, on a fresh checkout.

    No agent runs. The exit status is 1 unless they all pass.

    Examples:
    sidebranch check fix-login
    sidebranch check fix-login --prove
    sidebranch check fix-login --check "pytest -q tests/auth"
    """
    with checking(call, [job]):
        while (
            result := call.service.check_job(job, checks=list(checks) or None, prove=prove)
        ).pending:
            pass
    call.result(result)
    if result.job.checks or result.job.warnings:
        call.say(
            views.title(result.job), *views.checks(result.job), *views.warnings(result.job, job)
        )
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
def exec_(
    call: CommandCall, job: str, words: tuple[str, ...], timeout_seconds: float | None
) -> int:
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
        call.note(*views.warnings(after, job))
        return status
    result = call.service.run_in_job(job, as_command(words), timeout_seconds=timeout_seconds or 45)
    call.result(result)
    return result.exit_code if result.exit_code is not None and result.exit_code >= 0 else 1


@command("preview")
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing its output, until Ctrl-C.")
@click.option("--stop", is_flag=True, help="End the preview.")
def preview(call: CommandCall, job: str, follow: bool, stop: bool) -> None:
    """Start a job's app, and print its address.

    It runs `preview` from .sidebranch.toml on a fresh checkout, confined like the job. It ends when
    the job is decided, or when nobody has used it for 30 minutes.

    Examples:
    sidebranch preview fix-login
    sidebranch preview fix-login --stop
    """
    context = call.service.context(to_change=True)
    job_id = context.job(job, to_change=True).id
    if stop:
        has_run = stop_preview(context, job_id)
        call.result({"job_id": job_id, "stopped": has_run})
        call.say(f"{TICK} Stopped the preview" if has_run else "No preview of this job runs.")
        return
    start_preview(context, job_id)
    states = _passing_on_output(call, context, job_id)
    try:
        state = next(each for each in states if each.phase != "starting")
    except KeyboardInterrupt:
        stop_preview(context, job_id)
        raise
    if state.url:
        call.result(state)
        call.say(state.url)
        hint = (
            f"It goes on in the background. `sidebranch preview {views.typed(job)} --stop` ends it."
        )
        call.note(dim(hint))
        if not follow:
            return
        with suppress(KeyboardInterrupt):
            state = next(each for each in states if not each.is_alive)
            call.note(dim(line(state.ending)))
        return
    output = log_tail(context.home.job_files(job_id).preview_output, 3000)
    raise SidebranchError("PREVIEW_FAILED", state.ending or "", output=output)


def _passing_on_output(call: CommandCall, context: Context, job_id: str) -> Iterator[Preview]:
    from orchestrator.cli.progress import frames

    with context.home.job_files(job_id).preview_output.open("rb") as output:
        rest = b""
        for _ in frames(call):
            if (state := read_preview(context, job_id)) is None:
                raise SidebranchError("PREVIEW_FAILED", "The job was purged.")
            *lines, rest = (rest + output.read()).split(b"\n")
            lines += [rest] * (bool(rest) and not state.is_alive)
            call.note(*(dim(safe(each.decode(errors="replace"))) for each in lines))
            yield state
