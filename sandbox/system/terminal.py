"""Running a command for a person, with this process's input and output."""

import fcntl
import os
import select
import signal
import subprocess
import termios
import tty
from contextlib import ExitStack, suppress

from sandbox.system.command import Command, Watch
from sandbox.system.process import end_descendants

_TICK_SECONDS = 0.2


def run_attached(command: Command, watch: Watch, on_terminal: bool) -> int:
    """Return its exit status. Nothing that it started is left running.

    On a terminal it gets one of its own, which we relay: with the user's, it could type there.
    """
    with ExitStack() as cleanup:
        outer, inner = _open_terminal(cleanup) if on_terminal else (None, None)
        process = subprocess.Popen(
            command.argv,
            cwd=command.cwd,
            env=command.env,
            start_new_session=inner is None,
            preexec_fn=None if inner is None else lambda: os.login_tty(inner),
        )
        cleanup.callback(end_descendants)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        while process.poll() is None and not watch.stop_signal():
            if outer is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)
            else:
                _relay(outer, _TICK_SECONDS)
        while outer is not None and process.returncode is not None and _relay(outer, 0):
            pass
    return process.returncode


def _open_terminal(cleanup: ExitStack) -> tuple[int, int]:
    outer, inner = os.openpty()
    cleanup.callback(os.close, outer)
    cleanup.callback(os.close, inner)

    def resize(*_: object) -> None:
        fcntl.ioctl(outer, termios.TIOCSWINSZ, fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8)))

    resize()
    cleanup.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resize))
    settings = termios.tcgetattr(0)
    termios.tcsetattr(inner, termios.TCSANOW, settings)
    cleanup.callback(termios.tcsetattr, 0, termios.TCSADRAIN, settings)
    tty.setraw(0, termios.TCSANOW)
    return outer, inner


def _relay(terminal: int, seconds: float) -> bool:
    """Returns whether the command had written anything."""
    ready, _, _ = select.select([0, terminal], [], [], seconds)
    for source, destination in ((0, terminal), (terminal, 1)):
        data = os.read(source, 1024) if source in ready else b""
        while data:
            data = data[os.write(destination, data) :]
    return terminal in ready
