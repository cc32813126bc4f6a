"""The small detached process that each task has. It imports only the standard library.

It holds the caller's environment, so that keys never reach the disk, and waits for a job's turn.
Its child, the runner, does the work. If either dies, the other ends the task's processes.
"""

import os
import select
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from orchestrator.jobs.database import connect
from orchestrator.jobs.home import Home
from orchestrator.tasks import queue
from orchestrator.tasks.queue import Handover
from sandbox.system.process import (
    adopt_orphans,
    end_descendants,
    python_command,
    take_lowest_priority,
)

# A short job's review and merge go first. Priority alone does not see to that, since Linux may
# share the processors by session, and each git has a session of its own.
_REFILL_PAUSE_SECONDS = 2
_LOOK_AGAIN_SECONDS = 5  # nobody rings when a job dies, or a usage limit resets


class _Runner:
    def __init__(self, home: Home) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            descriptor = theirs.fileno()
            command = python_command("orchestrator.tasks.runner", str(home.root), str(descriptor))
            self.process = subprocess.Popen(command, pass_fds=[descriptor])

    def dismiss(self) -> None:
        self.process.kill()
        self.process.wait()
        self.channel.close()

    def wait(self) -> int:
        while True:
            pid, status = os.wait()  # orphans that we adopted end here too
            if pid == self.process.pid:
                self.process.returncode = os.waitstatus_to_exitcode(status)
                self.channel.close()
                return self.process.returncode


def _await_turn(home: Home, task: Handover, runner: _Runner | None) -> _Runner | None:
    """Wait until the job may run, and return `runner` unless the job had to wait."""
    doorbell = queue.open_doorbell(home, task.task_id)
    with closing(connect(home)) as database, open(doorbell, "rb"):
        while not queue.take_turn(database, home, task.task_id, task.max_running):
            if runner:
                runner.dismiss()  # a waiting job stays small
                runner = None
            select.select([doorbell], [], [], _LOOK_AGAIN_SECONDS)
            queue.has_rung(doorbell)
    return runner


def supervise(home: Home, channel: socket.socket) -> None:
    adopt_orphans()
    # Without a task yet, use the time: the runner's imports are most of a start.
    runner = None if select.select([channel], [], [], 0)[0] else _Runner(home)
    task = Handover.receive(channel)
    if task is None:
        if runner:
            runner.dismiss()
        return
    if task.kind == "refill":
        take_lowest_priority()
        select.select([queue.open_doorbell(home, task.task_id)], [], [], _REFILL_PAUSE_SECONDS)
    status = queue.WAITS_AGAIN
    while status == queue.WAITS_AGAIN:
        if task.kind == "job":
            runner = _await_turn(home, task, runner)
        if runner is None or runner.process.poll() is not None:
            runner = _Runner(home)
        task.send(runner.channel)
        status, runner = runner.wait(), None
    if status != 0:
        end_descendants()
        os.close(task.lock)
        home.signal_change()  # whoever looks next finds it interrupted


if __name__ == "__main__":
    supervise(Home(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2])))
