"""Seeing a job's app run."""

from collections.abc import Iterator
from contextlib import suppress

import click

from orchestrator.cli.completion import job_argument
from orchestrator.cli.invocation import Call, command
from orchestrator.cli.text import TICK, dim, line, safe
from orchestrator.errors import SidebranchError
from orchestrator.jobs.activity import log_tail
from orchestrator.jobs.context import Context
from orchestrator.previews.control import Preview, read_preview, start_preview, stop_preview


@command("preview")
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing its output, until Ctrl-C.")
@click.option("--stop", is_flag=True, help="End the preview.")
def preview(call: Call, job: str, follow: bool, stop: bool) -> None:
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
        hint = f"It goes on in the background. `sidebranch preview {job_id} --stop` ends it."
        call.note(dim(hint))
        if not follow:
            return
        with suppress(KeyboardInterrupt):
            state = next(each for each in states if not each.is_alive)
            call.note(dim(line(state.ending)))
        return
    output = log_tail(context.home.job_files(job_id).preview_output, 3000)
    raise SidebranchError("PREVIEW_FAILED", state.ending or "", output=output)


def _passing_on_output(call: Call, context: Context, job_id: str) -> Iterator[Preview]:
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
