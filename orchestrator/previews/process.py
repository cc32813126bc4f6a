"""The process of a preview.

The app runs on a fresh checkout, as a check does. So nothing that it writes becomes part of the
job, and it is in the way of no follow-up or merge.
"""

import codecs
import json
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.setup import run_setup
from orchestrator.checkouts.surroundings import Surroundings, surroundings
from orchestrator.errors import SidebranchError
from orchestrator.jobs.activity import append_activity
from orchestrator.jobs.context import Context
from orchestrator.jobs.home import Home
from orchestrator.jobs.own_change import UNDECIDED
from orchestrator.jobs.records import JobRecord
from orchestrator.previews.files import Preview, PreviewFiles
from orchestrator.previews.relay import Relay
from orchestrator.runs.run_context import RunContext, Stop, killed
from orchestrator.tasks.background import Trial, outcome_of
from orchestrator.tasks.fresh_checkout import copy_lent, fresh_checkout, lent_by
from sandbox.system.command import Running, Tail

_HINT_SECONDS, _STARTING_SECONDS = 10, 300
_STOPPED = "It was stopped."


class _Life(Trial):
    """Knows when the preview is to end, and keeps its state and output."""

    def __init__(self, context: Context, job_id: str, idle_seconds: float) -> None:
        self.files = PreviewFiles.of(context.home, job_id)
        super().__init__(context, job_id, self.files.lock)
        preview = self.files.read()
        assert preview
        self.preview: Preview = preview
        self.relay: Relay | None = None
        self._idle_seconds, self._asked_at = idle_seconds, 0.0

    def log(self, text: str) -> None:
        with suppress(FileNotFoundError):  # the job was purged
            append_activity(self.files.output, text)

    def stop(self) -> Stop | None:
        if not self.preview.ending and time.monotonic() > self._asked_at + 0.1:
            self.preview.ending, self._asked_at = self._reason_to_end(), time.monotonic()
        return killed("SIGTERM") if self.preview.ending else None

    def _reason_to_end(self) -> str | None:
        if super().stop():
            return _STOPPED
        if (review := self.context.store.get(self.job_id).review) not in (None, *UNDECIDED):
            return f"The job is {review}."
        if self.relay and time.monotonic() > self.relay.used_at + self._idle_seconds:
            return f"Nobody had used it for {self._idle_seconds / 60:.0f} minutes."
        return None


class _AppWatch:
    """Gives out the address once the app listens."""

    descriptors = ()

    def __init__(self, life: _Life, relay: Relay, port: int) -> None:
        self._life, self._relay, self._port = life, relay, port
        self._began_at, self._has_hinted = time.monotonic(), False

    def stop_signal(self) -> signal.Signals | None:
        life, waited = self._life, time.monotonic() - self._began_at
        if life.relay is None:
            try:
                self._relay.connect().close()
            except OSError:
                if waited > _STARTING_SECONDS:
                    raise _failed(f"The app did not listen in {waited / 60:.0f} minutes.") from None
                if waited > _HINT_SECONDS and not self._has_hinted:
                    self._has_hinted = True
                    life.log(f"[Nothing listens on $SIDEBRANCH_PORT, {self._port}, yet.]\n")
            else:
                life.relay, self._relay.used_at = self._relay, time.monotonic()
                # Not 127.0.0.1, so that the app's cookies are not sent to the review page.
                life.preview.url = f"http://localhost:{self._relay.server_address[1]}/"
                life.preview.phase = "running"
                life.log(f"[It listens. Open it at {life.preview.url}]\n")
                life.files.write(life.preview)
        return signal.SIGTERM if life.stop() else None


def _failed(cause: str) -> SidebranchError:
    step = "The preview command must keep running, and listen on $SIDEBRANCH_PORT."
    return SidebranchError("PREVIEW_FAILED", f"{cause} {step}")


def _serve(life: _Life, place: RunContext, around: Surroundings) -> None:
    port, text = place.job.port, life.preview.command
    assert port
    relay = Relay(claim_ports(place.home, f"{life.job_id}-relay"), partial(around.connect, port))
    command = around.command(["/bin/sh", "-c", f"exec 2>&1\n{text}"], place.job.worktree)
    tail, decoder = Tail(6000), codecs.getincrementaldecoder("utf-8")(errors="replace")
    life.log(f"[Preview: {text}]\n")
    # The app's own port is exposed too, since its links may name that.
    with (
        around.exposing(port),
        relay.serving(),
        Running(command, _AppWatch(life, relay, port)) as running,
    ):
        for _, chunk in running.output():  # its input stays open: some servers end with that
            tail.add(chunk)
            life.log(decoder.decode(chunk))
    if not life.preview.ending:
        life.log(around.explain(place, tail.text))
        raise _failed(f"The app ended with exit status {running.status}.")


def _run(life: _Life, job: JobRecord, commit: str) -> None:
    with fresh_checkout(life, job.model_copy(update={"id": f"{job.id}-preview"}), commit) as place:
        if job.setup:
            run_setup(place, job.setup)
        else:
            copy_lent(lent_by(life.context, job), job.worktree, place.job.worktree)
        with surroundings(place) as around:
            _serve(life, place, around)


def main() -> None:
    order = json.load(sys.stdin)
    job = JobRecord.model_validate(order["job"])
    life = _Life(Context.at(Home(Path(sys.argv[1]))), job.id, order["idle_seconds"])
    stopped = SidebranchError("INTERRUPTED", _STOPPED)
    outcome = outcome_of(lambda _: _run(life, job, order["commit"]), stopped)
    preview = life.preview
    preview.phase, preview.url = "ended" if preview.ending else "failed", None
    preview.ending = preview.ending or outcome["error"]["message"]
    with suppress(FileNotFoundError):  # the job was purged
        life.files.write(preview)


if __name__ == "__main__":
    main()
