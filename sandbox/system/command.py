"""Running one command to its end: output streamed, stopped on request, nothing left running."""

import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from sandbox.system.process import end_descendants

_CHUNK_BYTES = 1 << 16
_GRACE_SECONDS = 5
_TICK_SECONDS = 1.0

Sink = Callable[[bytes], None]


class Watch(Protocol):
    """Asked after output, once a second, and at once when one of `descriptors` is readable."""

    @property
    def descriptors(self) -> Sequence[int]: ...

    def stop_signal(self) -> signal.Signals | None: ...


@dataclass(frozen=True)
class Command:
    """With `winds_down`, a stop is a SIGINT to the main process alone, which ends the others."""

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    stdin: bytes = b""
    winds_down: bool = False


def run_command(command: Command, on_stdout: Sink, on_stderr: Sink, watch: Watch) -> int:
    """Return its exit status, negative after a signal.

    It ends every descendant of this process, so it needs a process of its own. Call it from the
    main thread: bubblewrap dies with the thread that started it.
    """
    process = subprocess.Popen(
        command.argv,
        cwd=command.cwd,
        env=command.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    )
    assert process.stdin and process.stdout and process.stderr
    sinks = {process.stdout.fileno(): on_stdout, process.stderr.fileno(): on_stderr}
    with process.stdout, process.stderr:
        threading.Thread(target=_feed, args=(process.stdin, command.stdin), daemon=True).start()
        try:
            _pump(process, command, sinks, watch)
        finally:
            process.kill()
            process.wait()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            end_descendants()
        for descriptor, sink in sinks.items():
            os.set_blocking(descriptor, False)
            with suppress(BlockingIOError):
                while chunk := os.read(descriptor, _CHUNK_BYTES):
                    sink(chunk)
    return process.returncode


def _feed(pipe: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    with suppress(BrokenPipeError), pipe:
        while rest:
            rest = rest[pipe.write(rest) :]


def _pump(
    process: "subprocess.Popen[bytes]", command: Command, sinks: dict[int, Sink], watch: Watch
) -> None:
    """Pass output on until the process exits: a server that it left may never close the pipes."""
    exited, exit_notice = os.pipe()

    def await_exit() -> None:
        process.wait()
        os.close(exit_notice)

    threading.Thread(target=await_exit, daemon=True).start()
    give_up_at = None
    with selectors.DefaultSelector() as selector, open(exited, "rb"):
        for descriptor in (exited, *sinks, *watch.descriptors):
            selector.register(descriptor, selectors.EVENT_READ)
        while give_up_at is None or time.monotonic() < give_up_at:
            if give_up_at is None and (stop := watch.stop_signal()):
                _ask_to_stop(process.pid, command, stop)
                give_up_at = time.monotonic() + _GRACE_SECONDS
                for descriptor in watch.descriptors:
                    selector.unregister(descriptor)
            for key, _ in selector.select(_TICK_SECONDS):
                if key.fd == exited:
                    return
                if key.fd not in sinks:
                    continue
                if chunk := os.read(key.fd, _CHUNK_BYTES):
                    sinks[key.fd](chunk)
                else:
                    selector.unregister(key.fd)


def _ask_to_stop(pid: int, command: Command, stop: signal.Signals) -> None:
    import psutil  # most commands end by themselves, and it costs each job a megabyte

    with suppress(psutil.Error):
        top = psutil.Process(pid)
        processes = [top, *top.children(recursive=True)]
        # bubblewrap passes no signal on, so skip its own processes.
        while processes and processes[0].name() == "bwrap":
            processes.pop(0)
        if not processes:
            top.kill()
        for process in processes[:1] if command.winds_down else processes:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGINT if command.winds_down else stop)


class Tail:
    """Keeps the end of a stream, and counts all of it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._data = b""
        self.total_bytes = 0

    def add(self, chunk: bytes) -> None:
        self.total_bytes += len(chunk)
        self._data = (self._data + chunk)[-self._size :]

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")
