"""Running the command as a person does, in a terminal, or as a script does, with --json."""

import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import termios
from contextlib import suppress

import click

from tests.support.world import SIDEBRANCH, wait_until


def as_json(world, *args, status=0, **options):
    result = world.cli(*args, "--json", **options)
    assert result.returncode == status, result
    return json.loads(result.stdout)


def refusal(world, *args, **options):
    return as_json(world, *args, status=1, **options)["error"]


def stand_in(world, monkeypatch, name, script):
    """Put a shell script on PATH."""
    program = world.root / "bin" / name
    world.write({program: f"#!/bin/sh\n{script}\n"})
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell ignores it for a run in the background


class Terminal:
    """The command on an 80-column terminal of its own. `raw` is all that it wrote there."""

    def __init__(self, world, *args, **variables):
        self._keyboard, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self._written = b""
        self.process = subprocess.Popen(
            [SIDEBRANCH, *args],
            cwd=world.repo,
            env={**os.environ, "TERM": "xterm", "GIT_PAGER": "cat", **variables},
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(device)

    def _read(self):
        with suppress(OSError):  # Linux's way to say that the other side has closed
            while select.select([self._keyboard], [], [], 0)[0]:
                if not (data := os.read(self._keyboard, 65536)):
                    break
                self._written += data

    @property
    def raw(self):
        return self._written.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        return click.unstyle(self.raw)

    def expect(self, text):
        wait_until(lambda: self._read() or text in self.text, f"{text!r} in the terminal")

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def finish(self, status=0):
        wait_until(lambda: self._read() or self.process.poll() is not None, "the command to end")
        self._read()
        os.close(self._keyboard)
        assert self.process.returncode == status, self.text
        return self
