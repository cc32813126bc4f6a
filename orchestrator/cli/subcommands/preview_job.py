"""Seeing a job's app run."""

from collections.abc import Iterator
from contextlib import suppress

import click

from orchestrator.cli.completion import job_argument
from orchestrator.cli.invocation import Call, command
from orchestrator.cli.text import TICK, dim, line, safe
from orchestrator.errors import SidebranchError
from orchestrator.previews.files import Preview, PreviewFiles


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
    from orchestrator.previews.control import start_preview, stop_preview

    context = call.service.context(to_change=True)
    job_id = context.job(job, to_change=True).id
    if stop:
        has_run = stop_preview(context, job_id)
        call.result({"job_id": job_id, "stopped": has_run})
        call.say(f"{TICK} Stopped the preview" if has_run else "No preview of this job runs.")
        return
    start_preview(context, job_id)
    files = PreviewFiles.of(context.home, job_id)
    states = _passing_on_output(call, files)
    try:
        state = next(each for each in states if each.phase != "starting")
    except KeyboardInterrupt:
        stop_preview(context, job_id)
        raise
    if state.url:
        call.result(state)
        call.say(state.url)
        call.note(
            dim(f"It goes on in the background. `sidebranch preview {job_id} --stop` ends it.")
        )
        if not follow:
            return
        with suppress(KeyboardInterrupt):
            state = next(each for each in states if not each.is_alive)
            call.note(dim(line(state.ending)))
        return
    output = files.output.read_bytes()[-3000:].decode(errors="replace")
    raise SidebranchError("PREVIEW_FAILED", state.ending or "", output=output)


def _passing_on_output(call: Call, files: PreviewFiles) -> Iterator[Preview]:
    from orchestrator.cli.progress import frames

    with files.output.open("rb") as output:
        rest = b""
        for _ in frames(call):
            if (state := files.read()) is None:
                raise SidebranchError("PREVIEW_FAILED", "The job was purged.")
            *lines, rest = (rest + output.read()).split(b"\n")
            lines += [rest] * (bool(rest) and not state.is_alive)
            call.note(*(dim(safe(each.decode(errors="replace"))) for each in lines))
            yield state
