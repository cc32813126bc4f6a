"""What macOS and Windows do differently, as far as Linux can play it."""

import os
import signal
import subprocess
import sys

from sandbox.system.process import signal_group
from tests.support.tools import ROOT

WITHOUT_ADOPTING = """
import os, pathlib, types
from sandbox.system.command import Command, Running
watch = types.SimpleNamespace(descriptors=(), stop_signal=lambda: None)
daemon = "read < <(setsid -f sh -c 'echo; exec sleep 4321 <&- >&- 2>&-')"
with Running(Command(["bash", "-c", daemon], pathlib.Path("/"), os.environ), watch) as running:
    running.send(None)
    list(running.output())
print(running.status)
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)


def test_a_daemon_ends_with_its_command_where_orphans_are_not_adopted(empty_world):
    assert python(WITHOUT_ADOPTING).stdout == "0\n"
    assert empty_world.processes() == []


def test_a_group_that_has_just_ended_is_no_fault(monkeypatch):
    asked = []

    def as_on_macos(*arguments):
        asked.append(arguments)
        raise PermissionError

    monkeypatch.setattr(os, "killpg", as_on_macos)
    signal_group(4321, signal.SIGTERM)
    assert asked == [(4321, signal.SIGTERM)]


def test_native_windows_is_told_to_use_wsl():
    result = python(
        "import sys; sys.platform = 'win32'; sys.modules.update(fcntl=None, termios=None);"
        "from orchestrator.cli import main"
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "WSL" in result.stderr
