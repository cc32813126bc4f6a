"""Running a command for a person, with this process's input and output."""

import fcntl
import os
import select
import signal
import subprocess
import sys
import termios
import tty
from contextlib import ExitStack, suppress

from sandbox.system.command import Command, Leftovers, Watch

_TICK_SECONDS = 0.2
_CHUNK_BYTES = 4096


def run_attached(command: Command, watch: Watch, on_terminal: bool) -> int:
    """Run the command, end all that it started, and return its exit status.

    On a terminal it gets one of its own, which we relay: with the user's, it could type there.
    """
    with ExitStack() as cleanup:
        for number in (signal.SIGHUP, signal.SIGTERM):  # or the command would outlive us
            before = signal.signal(number, lambda number, _: sys.exit(128 + number))
            cleanup.callback(signal.signal, number, before)
        typed = bytearray()
        outer, inner = _open_terminal(cleanup) if on_terminal else (None, None)
        process = subprocess.Popen(
            command.argv,
            cwd=command.cwd,
            env={**command.env, **(leftovers := Leftovers(command.cwd)).mark},
            start_new_session=inner is None,
            preexec_fn=None if inner is None else lambda: os.login_tty(inner),
        )
        cleanup.callback(leftovers.end)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        while process.poll() is None and not watch.stop_signal():
            if outer is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)
            else:
                _relay(outer, typed, _TICK_SECONDS)
        while outer is not None and process.returncode is not None and _relay(outer, typed, 0):
            pass
    return process.returncode


def _open_terminal(cleanup: ExitStack) -> tuple[int, int]:
    outer, inner = os.openpty()
    cleanup.callback(os.close, outer)
    cleanup.callback(os.close, inner)
    os.set_blocking(outer, False)

    def resize(*_: object) -> None:
        fcntl.ioctl(outer, termios.TIOCSWINSZ, fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))

    resize()
    cleanup.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resize))
    settings = termios.tcgetattr(0)
    termios.tcsetattr(inner, termios.TCSANOW, settings)
    cleanup.enter_context(suppress(termios.error))  # the user's may have been closed
    cleanup.callback(termios.tcsetattr, 0, termios.TCSADRAIN, settings)
    tty.setraw(0, termios.TCSANOW)
    return outer, inner


def _relay(terminal: int, typed: bytearray, seconds: float) -> bool:
    """Pass on input and output, and return whether the command wrote anything."""
    readers, writers = ([terminal], [terminal]) if typed else ([0, terminal], [])
    ready, has_room, _ = select.select(readers, writers, [], seconds)
    if 0 in ready:
        typed += os.read(0, _CHUNK_BYTES)
    with suppress(BlockingIOError):
        del typed[: os.write(terminal, typed) if has_room else 0]
    data = os.read(terminal, _CHUNK_BYTES) if terminal in ready else b""
    while data:
        data = data[os.write(1, data) :]
    return terminal in ready
