"""The task of a preview.

The app runs on a clean checkout, as a check does. So nothing that it writes becomes part of the
job, and it is in the way of no follow-up or merge.
"""

import math
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial

from orchestrator.checkouts.lease import lease
from orchestrator.checkouts.ports import claim_ports
from orchestrator.checkouts.session import Events, Session, Stop, Stopped, job_variables, killed
from orchestrator.checkouts.setup import setup_failed
from orchestrator.checkouts.surroundings import surroundings
from orchestrator.checkouts.variables import redirect_command
from orchestrator.errors import SidebranchError
from orchestrator.jobs.own_change import UNDECIDED
from orchestrator.previews.control import Preview
from orchestrator.tasks.events import TaskEvents
from sandbox.system import tcp

_HINT_SECONDS, _STARTING_SECONDS = 10, 300
# An open tab keeps a WebSocket talking for ever, so only a request counts as use.
_REQUEST = re.compile(rb"[A-Z]{3,7} /")


class Relay:
    def __init__(self, port: int, connect: Callable[[], socket.socket]) -> None:
        self._listener = socket.create_server(("127.0.0.1", port))
        self.server_address = self._listener.getsockname()
        self.connect, self.used_at = connect, time.monotonic()

    def serving(self) -> AbstractContextManager[None]:
        return tcp.serving({self._listener: self._forward})

    def _forward(self, client: socket.socket) -> None:
        def requests() -> Iterator[bytes]:
            for chunk in tcp.received(client):
                if _REQUEST.match(chunk):
                    self.used_at = time.monotonic()
                yield chunk

        self.used_at = time.monotonic()
        with self.connect() as app:
            tcp.relay(client, app, requests())


class _PreviewEvents(Events):
    """The events of a preview, which announce its address and decide when it ends."""

    relay: Relay | None = None

    def __init__(self, task: TaskEvents) -> None:
        self.task_id, self.descriptors, self._task = task.task_id, task.descriptors, task
        self.preview = Preview(**task.task.request["preview"])
        self._idle_seconds = task.task.request["idle_seconds"]
        self._asked_at, self._has_hinted = 0.0, False

    def log(self, text: str) -> None:
        self._task.log(text)

    def stop(self) -> Stop | None:
        if self._task.stop():
            self.preview.ending = self.preview.ending or "It was stopped."
        elif not self.preview.ending and time.monotonic() > self._asked_at + 0.1:
            self.preview.ending, self._asked_at = self._reason_to_end(), time.monotonic()
        return killed("SIGTERM") if self.preview.ending else None

    def _reason_to_end(self) -> str | None:
        review = self._task.context.store.get(self.preview.job_id).review
        if review not in (None, *UNDECIDED):
            return f"The job is {review}."
        if self.relay and self.preview.phase == "starting":
            self._announce_if_listening(self.relay)
        elif self.relay and time.monotonic() > self.relay.used_at + self._idle_seconds:
            return f"Nobody had used it for {self._idle_seconds / 60:.0f} minutes."
        return None

    def _announce_if_listening(self, relay: Relay) -> None:
        waited = time.monotonic() - relay.used_at
        try:
            relay.connect().close()
        except OSError:
            if waited > _STARTING_SECONDS:
                raise _failed(f"The app did not listen in {waited / 60:.0f} minutes.") from None
            if waited > _HINT_SECONDS and not self._has_hinted:
                self._has_hinted = True
                self.log("[Nothing listens on $SIDEBRANCH_PORT yet.]\n")
            return
        # Not 127.0.0.1, so that the app's cookies are not sent to the review page.
        self.preview.url = f"http://localhost:{relay.server_address[1]}/"
        self.preview.phase, relay.used_at = "running", time.monotonic()
        self.log(f"[It listens. Open it at {self.preview.url}]\n")
        self._task.report(dict(self.preview))


def _failed(cause: str) -> SidebranchError:
    step = "The preview command must keep running, and listen on $SIDEBRANCH_PORT."
    return SidebranchError("PREVIEW_FAILED", f"{cause} {step}")


def run_preview(task: TaskEvents) -> None:
    events, home = _PreviewEvents(task), task.context.home
    job, preview = task.context.store.get(events.preview.job_id), events.preview
    task.log_file = home.job_files(job.id).preview_output
    # Not the job's own ports, which its follow-up should get again.
    port = claim_ports(home, f"{job.id}-preview")
    variables = job_variables(job.id, job.lineage.base, port)
    session = Session(home, task.context.settings, events, job.run.timeout_seconds, variables)
    with suppress(Stopped), lease(session, job, task.task.request["commit"]) as leased:
        if leased.failed_setup and not leased.is_usable:
            raise setup_failed(leased.spec, leased.failed_setup)
        session.timeout_seconds = math.inf
        # The app's own port is exposed too, since its links may name that.
        with surroundings(leased.context) as around, around.exposing(port):
            if around.failed_services:
                raise SidebranchError("PREVIEW_FAILED", around.failed_services.output)
            relay_port = claim_ports(home, f"{job.id}-relay")
            events.relay = Relay(relay_port, partial(around.connect, port))
            task.log(f"[Preview: {preview.command}]\n")
            with events.relay.serving():  # some servers end when their input does
                command = redirect_command(leased.context, preview.command)
                status = around.run(command, keep_input_open=True).status
        if not preview.ending:
            raise _failed(f"The app ended with exit status {status}.")
    preview.phase, preview.url = "ended", None
    task.report(dict(preview))
