"""Running one call again and again from the same world, with a fault at each of its steps."""

import gc
import json
import math
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.forks import identity, script_command
from tests.support.tools import IS_LONG, ROOT
from tests.support.world import wait_until

HERE = Path(__file__).parent
VICTIM = str(HERE / "victim.py")
FAILED, REFUSED = 3, 4  # as the victim exits
# With SIDEBRANCH_TEST_STEP=17, only that step is tried.
ONLY_STEP = int(os.environ.get("SIDEBRANCH_TEST_STEP") or 0)


def steps_to_try(count, every):
    """Of the steps 1 to `count`, the middle one of each stretch of up to `every`."""
    if ONLY_STEP:
        return [ONLY_STEP]
    stretches = count if IS_LONG else math.ceil(count / every)
    return [math.ceil((each + 0.5) * count / stretches) for each in range(stretches)]


class Faults:
    """Remembers the world as it is now. `ballast` is a file with which to fill a small disk."""

    def __init__(self, world, victim, folder, ballast):
        self.world, self._victim, self._ballast = world, victim, ballast
        self._saved, self._log = folder / "world", folder / "steps"
        self._gate = folder / "gate"
        os.mkfifo(self._gate)
        self.await_quiet()
        gc.collect()  # closes our connections: copying the database would drop their locks
        shutil.copytree(world.root, self._saved, symlinks=True)
        self._mark_ready()

    def _mark_ready(self):
        """A copy has new change times, and a removal would delete none of its files early."""
        for mark in self.world.state.glob("data/*/ready"):
            mark.touch()

    def await_quiet(self):
        def is_quiet():
            with suppress(psutil.Error):
                return all(VICTIM in identity(each)[1] for each in self.world.processes())

        wait_until(is_quiet, "the call's processes to end")

    def rewind(self):
        gc.collect()
        shutil.rmtree(self.world.root)
        shutil.copytree(self._saved, self.world.root, symlinks=True)
        self._mark_ready()

    def call(self, method, arguments, in_runner, fault, at, meanwhile=None):
        """Returns the exit status, and each step that was begun, with whether a command ran."""
        self._log.write_bytes(b"")
        plan = {"fault": fault, "at": at, "log": str(self._log), "ballast": self._ballast}
        plan["gate"] = str(self._gate)
        request = [str(self.world.repo), method, arguments, plan, in_runner]
        print(json.dumps(request), file=self._victim.stdin, flush=True)
        if meanwhile:
            with wait_until(self._open_gate, f"the call to pause before step {at}"):
                meanwhile()
        status = int(self._victim.stdout.readline())
        self.await_quiet()
        if self._ballast:
            Path(self._ballast).unlink(missing_ok=True)
        return status, [json.loads(line) for line in self._log.read_bytes().splitlines()]

    def _open_gate(self):
        with suppress(OSError):  # nobody waits there yet
            return open(os.open(self._gate, os.O_WRONLY | os.O_NONBLOCK), "wb")

    def interleave(self, method, arguments, act, *, in_runner=False, every=1):
        """Yields after each call that stood still before one step, while `act` ran."""
        status, steps = self.call(method, arguments, in_runner, "pause", None)
        assert status == 0
        assert len(steps) > 5, "the steps are not being seen"
        for at in steps_to_try(len(steps), every):
            print(f"{act.__name__} before step {at} of {len(steps)}: {steps[at - 1][0]}")
            self.rewind()
            status, _ = self.call(method, arguments, in_runner, "pause", at, act)
            assert status in ((0,) if in_runner else (0, FAILED, REFUSED))
            yield

    def sweep(self, method, arguments, *, in_runner=False, every=1):
        """Yields after a whole call, then after each one that met a fault."""
        fault = "fill" if self._ballast else "kill"
        status, steps = self.call(method, arguments, in_runner, fault, None)
        assert status == 0
        assert len(steps) > 5, "the steps are not being seen"
        yield
        chosen = steps_to_try(len(steps), every)
        for at, (name, has_command) in enumerate(steps, 1):
            if at not in chosen:
                continue
            for each in (fault, *(["kill all"] if has_command and fault == "kill" else [])):
                print(f"{each} before step {at} of {len(steps)}: {name}")
                self.rewind()
                status, begun = self.call(method, arguments, in_runner, each, at)
                assert len(begun) == at
                expected = (0, FAILED) if fault == "fill" else (-signal.SIGKILL,)
                assert status in ((0,) if in_runner else expected)
                yield


@contextmanager
def faults_in(world, notes, ballast=None):
    """`notes` is a folder on a disk that does not fill."""
    path = os.pathsep.join(map(str, (HERE / "startup", ROOT)))
    with (
        tempfile.TemporaryDirectory(dir=notes) as folder,
        subprocess.Popen(
            script_command(VICTIM),
            env=os.environ | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as victim,
    ):
        yield Faults(world, victim, Path(folder), ballast)
