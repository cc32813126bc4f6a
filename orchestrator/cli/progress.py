"""Showing jobs while they run."""

import os
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from orchestrator.cli import text, views
from orchestrator.cli.invocation import CommandCall, wants_colour
from orchestrator.cli.layout import fit, terminal_size
from orchestrator.cli.text import CROSS, TICK, dim, line, safe
from orchestrator.errors import SidebranchError
from orchestrator.jobs.context import Context
from orchestrator.jobs.models import PAGE_BYTES, Job, LogPage
from orchestrator.jobs.records import JobRecord
from orchestrator.review.listing import is_step, read_log
from orchestrator.review.standing import state_of
from orchestrator.tasks.waiting import Wait

_FRAME_SECONDS = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TAIL_LINES = 8
_PHASES = {"[Run": "running", "[Check:": "checking", "[Review": "in review"}  # by a log's step


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


@contextmanager
def _without_echo(stream: TextIO) -> Iterator[None]:
    """Turn off the terminal's echo, since an echoed key leaves a stale line behind."""
    try:
        in_foreground = os.tcgetpgrp(stream.fileno()) == os.getpgrp()
    except OSError:
        in_foreground = False
    if not in_foreground:
        yield
        return
    before = termios.tcgetattr(stream)
    silent = [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
    termios.tcsetattr(stream, termios.TCSANOW, silent)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal was closed
            termios.tcsetattr(stream, termios.TCSANOW, before)


@contextmanager
def redrawn(stream: TextIO, *, keep: bool) -> Iterator[Callable[[Sequence[str]], None]]:
    """Yield a function that replaces the lines that it last drew."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(file=stream, color_system="standard" if wants_colour(stream) else None)
    with (
        _without_echo(stream),
        Live(console=console, auto_refresh=False, transient=not keep) as live,
    ):

        def draw(lines: Sequence[str]) -> None:
            size = terminal_size()
            shown = "\n".join(fit(each, size.columns) for each in lines)
            live.update(Text.from_ansi(shown, no_wrap=True), refresh=True)

        yield draw


@contextmanager
def busy(call: CommandCall, message: str) -> Iterator[None]:
    """Show a spinner, in a terminal, while the block runs."""
    if call.as_json or not can_redraw(sys.stderr):
        yield
        return
    from rich.console import Console

    with Console(stderr=True, color_system=None).status(message):
        yield


@contextmanager
def checking(call: CommandCall, jobs: Sequence[str]) -> Iterator[None]:
    """Pass on what a job's checks print, or the steps for several jobs. Ctrl-C calls them off."""
    from orchestrator.tasks.stop import call_off

    context, logs, is_over = call.service.context(to_change=True), {}, threading.Event()
    for reference in jobs:
        with suppress(SidebranchError):  # the block reports it
            job_id = context.job(reference, to_change=True).id
            logs[job_id] = log_size(context, job_id)

    def pass_on() -> None:
        is_last = call.as_json
        while not is_last:
            is_last = is_over.wait(_FRAME_SECONDS)
            for job_id, offset in logs.items():
                if (size := log_size(context, job_id)) > offset:
                    with context.home.job_files(job_id).activity.open("rb") as file:
                        file.seek(offset)
                        *lines, rest = file.read(size - offset).split(b"\n")
                    logs[job_id] = size - len(rest)
                    texts = (safe(each.decode(errors="replace")) for each in lines)
                    call.note(*(dim(each) for each in texts if len(jobs) == 1 or is_step(each)))

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        for job_id in logs:
            call_off(context, job_id)
        raise
    finally:
        is_over.set()
        thread.join()


def frames(call: CommandCall, seconds: float = _FRAME_SECONDS) -> Iterator[None]:
    """Yield at once, then whenever a job changes, and at the latest after `seconds`."""
    yield
    changed = threading.Event()
    with call.service.watcher.subscribe(changed.set):
        while True:
            changed.wait(seconds)
            changed.clear()
            yield


def log_pages(context: Context, job_id: str, part: str, cursor: str) -> Iterator[LogPage]:
    """Yield all that the log holds by now. The last page has the cursor to go on from, if any."""
    while True:
        page = read_log(context, job_id, part, cursor)
        yield page
        if page.next_cursor is None or not page.text:
            return
        cursor = page.next_cursor


class Activity:
    """A job's log, read in whole lines as it grows."""

    def __init__(self, context: Context, job_id: str, offset: int) -> None:
        self._context = context
        self._job_id = job_id
        self._cursor: str | None = str(offset)
        self._unfinished = ""

    def new_lines(self) -> Iterator[str]:
        if self._cursor is None:
            return
        for page in log_pages(self._context, self._job_id, "activity", self._cursor):
            self._cursor = page.next_cursor
            *lines, rest = (self._unfinished + page.text).split("\n")
            if rest and (self._cursor is None or len(rest) > PAGE_BYTES):
                lines, rest = [*lines, rest], ""
            self._unfinished = rest
            yield from (safe(each.removesuffix("\r")) for each in lines)


def log_size(context: Context, job_id: str) -> int:
    path = context.home.job_files(job_id).activity
    return path.stat().st_size if path.exists() else 0


def follow(call: CommandCall, wait: Wait, log_offset: int = 0) -> None:
    """Show progress on stderr, unless with --json, until the wait is over."""
    if call.as_json or wait.is_over():
        wait.block(call.service.watcher)
        return
    context = call.service.context()
    logs = {job_id: Activity(context, job_id, log_offset) for job_id in wait.job_ids}
    if can_redraw(sys.stderr):
        _follow_live(call, context, wait, logs)
        return
    phases = dict.fromkeys(logs, "queued")
    for _ in frames(call):
        is_over = wait.is_over()
        for job_id, log in logs.items():
            lines = list(log.new_lines())
            if len(logs) == 1:
                call.note(*lines)
            else:  # nobody could follow all that several jobs print
                job, before = context.store.get(job_id), phases[job_id]
                is_landing = "merge" in context.store.tasks_of(job_id)
                phases[job_id] = _phase(job, before, lines, is_landing=is_landing)
                call.note(*[f"{line(job.label)}: {phases[job_id]}"] * (phases[job_id] != before))
        if is_over:
            return


def _phase(job: JobRecord, before: str, new_lines: list[str], *, is_landing: bool) -> str:
    """Return what the job is doing now, in a word or two."""
    if job.status != "running":
        return state_of(job.public(listed=True), under_way="merge" if is_landing else None).word
    if not job.run.start_commit:
        return "preparing"
    steps = (_PHASES.get(each.split()[0]) for each in reversed(new_lines) if is_step(each))
    return next(filter(None, steps), before if before in _PHASES.values() else "running")


def _follow_live(
    call: CommandCall, context: Context, wait: Wait, logs: dict[str, Activity]
) -> None:
    tails = {job_id: deque[str](maxlen=1 if len(logs) > 1 else _TAIL_LINES) for job_id in logs}
    with redrawn(sys.stderr, keep=False) as draw:
        for _ in frames(call):
            if wait.is_over():
                return
            room = min((terminal_size().lines - 3) // len(logs) - 1, _TAIL_LINES)
            lines = []
            for job_id, log in logs.items():
                job = (record := context.store.get(job_id)).public(listed=True)
                is_shown = is_step if len(logs) > 1 and not record.run.start_commit else str.strip
                tails[job_id].extend(filter(is_shown, log.new_lines()))
                lines.append(_status(job))
                if room > 0 and job.review is None:
                    lines += [dim(f"  {each.expandtabs(4)}") for each in tails[job_id]][-room:]
            draw([*lines, "", dim("Ctrl-C detaches; the work goes on.")])


def _status(job: Job) -> str:
    if job.review is None:
        mark = text.yellow(_SPINNER[int(time.monotonic() / _FRAME_SECONDS) % len(_SPINNER)])
    else:
        mark = TICK if views.succeeded(job) else CROSS
    name = text.bold(fit(line(job.name), 32))
    spent = (text.duration(job.duration_ms), views.cost(job))
    return f"{mark} {views.facts(name, views.state(job), line(job.agent), *spent)}"
