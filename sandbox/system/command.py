"""Running one command: output streamed, stopped on request, nothing left running."""

import math
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Literal, Protocol

from sandbox.system.process import (
    adopt_orphans,
    adopts_orphans,
    end_descendants,
    end_marked,
    end_orphans,
    first_to_be_killed,
    signal_group,
    spared,
)

_CHUNK_BYTES = 1 << 16
_GRACE_SECONDS = 5
_TICK_SECONDS = 1.0

Stream = Literal["out", "err"]


class Watch(Protocol):
    """A source of stops. It is asked after output, each second, and when a descriptor is ready."""

    @property
    def descriptors(self) -> Sequence[int]: ...

    def stop_signal(self) -> signal.Signals | None: ...


@dataclass(frozen=True)
class Command:
    """A command line to run.

    With `winds_down`, a stop is a SIGINT to the main process alone, which ends the others.
    Processes named `wrapper` only confine the command, and pass no signal on. If it
    `adopts_orphans`, its daemons stay its descendants.
    """

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    winds_down: bool = False
    wrapper: str | None = None
    adopts_orphans: bool = False


class Running:
    """A command that has been started. Its input may depend on its output."""

    def __init__(self, command: Command, watch: Watch) -> None:
        self._command, self._watch, self._leftovers = command, watch, Leftovers(command.cwd)
        with first_to_be_killed():
            self._process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env={**command.env, **self._leftovers.mark},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
                preexec_fn=adopt_orphans if command.adopts_orphans else None,
            )
        self._input: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._feed, daemon=True).start()

    @property
    def status(self) -> int:
        """The exit status, negative after a signal. It is known once the output has ended."""
        return self._process.returncode

    def send(self, data: bytes | None) -> None:
        """Queue `data` for the command's input, without blocking. None closes the input."""
        self._input.put(data)

    def _feed(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            for data in iter(self._input.get, None):
                rest = memoryview(data)
                while rest:
                    rest = rest[pipe.write(rest) :]

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Yield output until the process exits. A server that it left may never close the pipes."""
        process, watch = self._process, self._watch
        assert process.stdout and process.stderr
        streams: dict[int, Stream] = {
            process.stdout.fileno(): "out",
            process.stderr.fileno(): "err",
        }
        exited, exit_notice = os.pipe()

        def await_exit() -> None:
            process.wait()
            os.close(exit_notice)

        threading.Thread(target=await_exit, daemon=True).start()
        give_up_at = math.inf
        with selectors.DefaultSelector() as selector, open(exited, "rb"):
            for descriptor in (exited, *streams, *watch.descriptors):
                selector.register(descriptor, selectors.EVENT_READ)
            while process.returncode is None and time.monotonic() < give_up_at:
                if give_up_at == math.inf and (stop := watch.stop_signal()):
                    _ask_to_stop(process.pid, self._command, stop)
                    give_up_at = time.monotonic() + _GRACE_SECONDS
                    for descriptor in watch.descriptors:
                        selector.unregister(descriptor)
                for ready in streams.keys() & {key.fd for key, _ in selector.select(_TICK_SECONDS)}:
                    if chunk := os.read(ready, _CHUNK_BYTES):
                        yield streams[ready], chunk
                    else:
                        selector.unregister(ready)
        self._end()
        for descriptor, stream in streams.items():
            os.set_blocking(descriptor, False)
            with suppress(BlockingIOError):
                while chunk := os.read(descriptor, _CHUNK_BYTES):
                    yield stream, chunk

    def left_running(self) -> dict[int, str]:
        """Return the names of the live processes below the command's own, by process id."""
        import psutil

        found = {}
        with suppress(psutil.Error):
            top = psutil.Process(self._process.pid)
            for process in (top, *top.children(recursive=True)):
                with suppress(psutil.Error):
                    if process.status() != psutil.STATUS_ZOMBIE:
                        found[process.pid] = process.name()
        return dict([each for each in found.items() if each[1] != self._command.wrapper][1:])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Let it outlive other commands, with its output dropped. Then ask what it left to end."""

        def drain(descriptor: int) -> None:
            with open(descriptor, "rb", buffering=0) as pipe:
                while pipe.read(_CHUNK_BYTES):
                    pass

        assert self._process.stdout
        output = os.dup(self._process.stdout.fileno())
        threading.Thread(target=drain, args=(output,), daemon=True).start()
        with spared(self._process.pid):
            try:
                yield
            finally:
                for pid in self.left_running():
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGTERM)
                deadline = time.monotonic() + _GRACE_SECONDS
                while self.left_running() and time.monotonic() < deadline:
                    time.sleep(0.02)

    def _end(self) -> None:
        self._process.kill()
        self._process.wait()
        signal_group(self._process.pid, signal.SIGKILL)
        self._leftovers.end()

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_: object) -> None:
        """End every descendant of this process, so run commands in a process of their own.

        Use the main thread, too: a confined command dies with the thread that started it.
        """
        assert self._process.stdout and self._process.stderr
        with self._process.stdout, self._process.stderr:
            self.send(None)
            self._end()


class Leftovers:
    """Finds a command's daemons. Where we can't adopt them, as on macOS, `mark` is in their env."""

    def __init__(self, cwd: Path) -> None:
        self.mark = {} if adopts_orphans() else {"SIDEBRANCH_COMMAND": os.urandom(8).hex()}
        if self.mark:
            import psutil

            self._cwd, self._earlier = cwd.resolve(), set(psutil.pids())

    def end(self) -> None:
        end_descendants()
        for name, value in self.mark.items():
            end_marked(name, value)
            end_orphans(self._cwd, self._earlier)


def _ask_to_stop(pid: int, command: Command, stop: signal.Signals) -> None:
    import psutil  # most commands end by themselves, and it costs each job a megabyte

    with suppress(psutil.Error):
        top = psutil.Process(pid)
        processes = [top, *top.children(recursive=True)]
        while processes and processes[0].name() == command.wrapper:
            processes.pop(0)
        if not processes:
            top.kill()
        for process in processes[:1] if command.winds_down else processes:
            with suppress(psutil.Error):
                process.send_signal(signal.SIGINT if command.winds_down else stop)


class Tail:
    """The end of a stream, and a count of all its bytes."""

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
