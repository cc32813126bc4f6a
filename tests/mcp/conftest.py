import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.mcp import connect
from tests.support.world import wait_until


class StandIns:
    """The four stand-in CLIs on PATH, and what they were asked."""

    def __init__(self, world):
        self._world = world
        self.folder = world.root / "bin"
        self.folder.mkdir()
        (world.root / "calls").mkdir()
        script = Path(__file__).with_name("stand_in.py").read_text(encoding="utf-8")
        for name in ("codex", "claude", "gemini", "agy"):
            (self.folder / name).write_text(f"#!{sys.executable} -S\n{script}", encoding="utf-8")
            (self.folder / name).chmod(0o755)
        self._held, self._released = world.root / "held", world.root / "released"
        self.hold = f"RUN: touch {self._held}; until [ -e {self._released} ]; do sleep 0.05; done"

    @property
    def last_call(self):
        return json.loads(max((self._world.root / "calls").iterdir()).read_bytes())

    def await_hold(self):
        """Wait until a job has reached the `hold` line of its prompt."""
        wait_until(self._held.exists, "the job to hold")
        self._held.unlink()

    def release(self):
        self._released.touch()


@pytest.fixture
def clis(world, monkeypatch):
    stand_ins = StandIns(world)
    monkeypatch.setenv("PATH", f"{stand_ins.folder}{os.pathsep}{os.environ['PATH']}")
    return stand_ins


@pytest.fixture
def mcp(world, clis):
    with connect(world) as connection:
        yield connection
